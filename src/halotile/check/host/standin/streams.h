// Streams and events. Work runs at once and in the order of issue, so they only keep flags and times.
#pragma once
#include <time.h>

#include "channel.h"

using namespace standin;

// Neither is ever deleted, so that a stale handle is seen to be stale.
struct CUstream_st {
  bool is_live;
  unsigned flags;
  int priority;
};
struct CUevent_st {
  bool is_live;
  unsigned flags;
  double milliseconds;
};

static bool is_default(cudaStream_t stream) { return u64(stream) <= u64(cudaStreamPerThread); }
static cudaError_t check_stream(cudaStream_t stream) { return is_default(stream) || stream->is_live ? cudaSuccess : fail(cudaErrorInvalidResourceHandle); }
static cudaError_t check_event(cudaEvent_t event) { return event && event->is_live ? cudaSuccess : fail(cudaErrorInvalidResourceHandle); }

API cudaDeviceSynchronize() { return ask("synchronize").error; }

API cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) { return give(stream, new CUstream_st{true, flags, priority}); }
API cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) { return cudaStreamCreateWithPriority(stream, flags, 0); }
API cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
API cudaStreamDestroy(cudaStream_t stream) {
  return is_default(stream) || check_stream(stream) ? fail(cudaErrorInvalidResourceHandle) : give(&stream->is_live, false);
}
API cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) { return give(flags, is_default(stream) ? 0 : stream->flags); }
API cudaStreamGetPriority(cudaStream_t stream, int* priority) { return give(priority, is_default(stream) ? 0 : stream->priority); }
API cudaStreamGetDevice(cudaStream_t, int* device) { return give(device, 0); }
API cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) { return give(status, cudaStreamCaptureStatusNone); }
API cudaStreamSynchronize(cudaStream_t stream) { return check_stream(stream) ? last_error : cudaDeviceSynchronize(); }
API cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
API cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) { return check_stream(stream) ? last_error : check_event(event); }
API cudaStreamAttachMemAsync(cudaStream_t stream, void*, size_t, unsigned) { return check_stream(stream); }
API cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return cudaSuccess;
}
API cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return cudaStreamSynchronize(stream) ? last_error : (function(data), cudaSuccess);
}
API cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
  return function(stream, cudaStreamSynchronize(stream), data), cudaSuccess;
}

API cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return give(event, new CUevent_st{true, flags, 0}); }
API cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
API cudaEventDestroy(cudaEvent_t event) { return check_event(event) ? last_error : give(&event->is_live, false); }
API cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return check_event(event) || check_stream(stream) ? last_error : give(&event->milliseconds, now.tv_sec * 1e3 + now.tv_nsec / 1e6);
}
API cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) { return cudaEventRecord(event, stream); }
API cudaEventSynchronize(cudaEvent_t event) { return check_event(event) ? last_error : cudaDeviceSynchronize(); }
API cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }
API cudaEventElapsedTime(float* elapsed, cudaEvent_t start, cudaEvent_t end) {
  if (check_event(start) || check_event(end)) return last_error;
  if (!start->milliseconds || !end->milliseconds || (start->flags | end->flags) & cudaEventDisableTiming) return fail(cudaErrorInvalidResourceHandle);
  return give(elapsed, end->milliseconds - start->milliseconds);
}
