// The one device, and error codes.
#pragma once
#include "streams.h"

constexpr int DEFAULT_SHARED = 48 << 10;

struct GpuFacts {  // As server.py packs them.
  u64 major, minor, sms, threads_per_sm, blocks_per_sm, shared_per_sm, memory;
  char name[64];
};

static const GpuFacts& gpu() {
  static GpuFacts facts;
  static const Reply fetched = ask("gpu", &facts);
  return (void)fetched, facts;
}

// Each fact, as an attribute and as a member of cudaDeviceProp.
#define FACTS(X) \
  X(ComputeCapabilityMajor, major, gpu().major) \
  X(ComputeCapabilityMinor, minor, gpu().minor) \
  X(MultiProcessorCount, multiProcessorCount, gpu().sms) \
  X(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor, gpu().threads_per_sm) \
  X(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor, gpu().blocks_per_sm) \
  X(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor, gpu().shared_per_sm) \
  X(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin, gpu().shared_per_sm - 1024) \
  X(MaxSharedMemoryPerBlock, sharedMemPerBlock, DEFAULT_SHARED) \
  X(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock, 1024) \
  X(MaxThreadsPerBlock, maxThreadsPerBlock, 1024) \
  X(MaxBlockDimX, maxThreadsDim[0], 1024) X(MaxBlockDimY, maxThreadsDim[1], 1024) X(MaxBlockDimZ, maxThreadsDim[2], 64) \
  X(MaxGridDimX, maxGridSize[0], 0x7fffffff) X(MaxGridDimY, maxGridSize[1], 65535) X(MaxGridDimZ, maxGridSize[2], 65535) \
  X(WarpSize, warpSize, 32) \
  X(MaxRegistersPerBlock, regsPerBlock, 65536) X(MaxRegistersPerMultiprocessor, regsPerMultiprocessor, 65536) \
  X(TotalConstantMemory, totalConstMem, 65536) X(MaxPitch, memPitch, 0x7fffffff) X(TextureAlignment, textureAlignment, 512) \
  X(L2CacheSize, l2CacheSize, 6 << 20) X(GlobalMemoryBusWidth, memoryBusWidth, 384) X(AsyncEngineCount, asyncEngineCount, 2) \
  X(CanMapHostMemory, canMapHostMemory, 1) X(UnifiedAddressing, unifiedAddressing, 1) X(ConcurrentKernels, concurrentKernels, 1) \
  X(ManagedMemory, managedMemory, 1) X(ConcurrentManagedAccess, concurrentManagedAccess, 1) \
  X(CooperativeLaunch, cooperativeLaunch, 1) X(MemoryPoolsSupported, memoryPoolsSupported, 1) \
  X(StreamPrioritiesSupported, streamPrioritiesSupported, 1) X(HostRegisterSupported, hostRegisterSupported, 1)

static cudaError_t check_device(int device) { return device ? fail(cudaErrorInvalidDevice) : cudaSuccess; }

API cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (check_device(device) || give(properties, cudaDeviceProp{})) return last_error;
  strcpy(properties->name, gpu().name);
  properties->totalGlobalMem = gpu().memory;
#define SET_MEMBER(attribute, member, value) properties->member = value;
  FACTS(SET_MEMBER)
#if CUDART_VERSION < 13000
  properties->clockRate = properties->memoryClockRate = 1000000, properties->deviceOverlap = 1;
#endif
  return cudaSuccess;
}

API cudaDeviceGetAttribute(int* result, cudaDeviceAttr attribute, int device) {
  if (check_device(device)) return last_error;
  switch (attribute) {
#define GIVE_CASE(attribute, member, value) case cudaDevAttr##attribute: return give(result, value);
    FACTS(GIVE_CASE)
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return give(result, 1000000);
    case cudaDevAttrGpuOverlap: return give(result, 1);
    default: return attribute > 0 && attribute < cudaDevAttrMax ? give(result, 0) : fail(cudaErrorInvalidValue);
  }
}

size_t limits[8] = {1024, 1 << 20, 8 << 20};  // Stack, printf, heap.
unsigned device_flags;

API cudaGetDeviceCount(int* count) { return give(count, 1); }
API cudaGetDevice(int* device) { return give(device, 0); }
API cudaSetDevice(int device) { return check_device(device); }
API cudaChooseDevice(int* device, const cudaDeviceProp*) { return give(device, 0); }
API cudaSetDeviceFlags(unsigned flags) { return give(&device_flags, flags); }
API cudaGetDeviceFlags(unsigned* flags) { return give(flags, device_flags); }
API cudaDeviceCanAccessPeer(int* can, int, int) { return give(can, 0); }
API cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
API cudaDeviceReset() { return last_error = ask("reset").error; }
API cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
API cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
API cudaDeviceGetLimit(size_t* value, cudaLimit limit) { return limit < 8 ? give(value, limits[limit]) : fail(cudaErrorUnsupportedLimit); }
API cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  if (limit == cudaLimitMallocHeapSize) ask("heap_limit", value);
  return limit < 8 ? give(&limits[limit], value) : fail(cudaErrorUnsupportedLimit);
}

API cudaPeekAtLastError() { return last_error; }
API cudaGetLastError() {
  const cudaError_t error = last_error;
  const bool sticks = error >= cudaErrorIllegalAddress && error <= cudaErrorLaunchFailure;
  if (!sticks) last_error = cudaSuccess;
  return error;
}

#define ERRORS(X) \
  X(cudaSuccess, "no error") \
  X(cudaErrorInvalidValue, "invalid argument") \
  X(cudaErrorMemoryAllocation, "out of memory") \
  X(cudaErrorInvalidConfiguration, "invalid configuration argument") \
  X(cudaErrorInvalidPitchValue, "invalid pitch argument") \
  X(cudaErrorInvalidSymbol, "invalid device symbol") \
  X(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy") \
  X(cudaErrorMissingConfiguration, "__global__ function call is not configured") \
  X(cudaErrorInvalidDeviceFunction, "invalid device function") \
  X(cudaErrorInvalidDevice, "invalid device ordinal") \
  X(cudaErrorUnsupportedLimit, "limit is not supported on this architecture") \
  X(cudaErrorInvalidResourceHandle, "invalid resource handle") \
  X(cudaErrorNotReady, "device not ready") \
  X(cudaErrorIllegalAddress, "an illegal memory access was encountered") \
  X(cudaErrorAssert, "device-side assert triggered") \
  X(cudaErrorMisalignedAddress, "misaligned address") \
  X(cudaErrorLaunchFailure, "unspecified launch failure") \
  X(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch")

extern "C" const char* cudaGetErrorName(cudaError_t error) {
#define IF_NAME(name, text) if (error == name) return #name;
  ERRORS(IF_NAME)
  return "unrecognized error code";
}
extern "C" const char* cudaGetErrorString(cudaError_t error) {
#define IF_TEXT(name, text) if (error == name) return text;
  ERRORS(IF_TEXT)
  return "unrecognized error code";
}
