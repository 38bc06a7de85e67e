// The line to the checker, which holds all device state. The other end is channel.py.
//
// The program sends a request, and then obeys orders until one of them is DONE. So the checker fetches
// whatever host memory it needs by itself, through a shared window.
#pragma once
#include <cuda_runtime_api.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define API extern "C" cudaError_t

namespace standin {

using u64 = unsigned long long;
constexpr int MAX_VALUES = 32, MAX_FRAMES = 40;
constexpr u64 WINDOW_BYTES = 4 << 20, GUARD_BYTES = 32 << 20;

struct Request {
  char name[16];
  u64 values[MAX_VALUES];
  void* frames[MAX_FRAMES];
};

enum Verb : u64 { DONE, READ, WRITE, PRINT, MAP, UNMAP };
struct Order {
  Verb verb;
  u64 a, b, c, d;
};

struct Reply {
  cudaError_t error;
  u64 first, second;
};

int channel = -1, arena = -1;
char* window;
pthread_mutex_t channel_lock = PTHREAD_MUTEX_INITIALIZER;
thread_local cudaError_t last_error;

void send_request(const Request& request) {
  while (send(channel, &request, sizeof request, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) _exit(1);
  }
}

// Unmapped space on both sides keeps an overrun from landing in the next allocation.
u64 map_shared(u64 offset, u64 size) {
  char* space = (char*)mmap(nullptr, size + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (space == MAP_FAILED) return 0;
  void* mapped = mmap(space + GUARD_BYTES, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, arena, offset);
  return mapped == MAP_FAILED ? 0 : u64(mapped);
}

u64 obey(const Order& order) {
  char* const address = (char*)order.a;
  const u64 width = order.b, rows = order.c, pitch = order.d;
  switch (order.verb) {
    case READ:
      for (u64 row = 0; row < rows; row++) memcpy(window + row * width, address + row * pitch, width);
      return 0;
    case WRITE:
      for (u64 row = 0; row < rows; row++) memcpy(address + row * pitch, window + row * width, width);
      return 0;
    case PRINT: return fwrite(window, 1, order.a, stdout);
    case MAP: return map_shared(order.a, order.b);
    default: return u64(mmap(address, width, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0));
  }
}

Reply exchange(Request request) {
  pthread_mutex_lock(&channel_lock);
  Order order;
  for (;;) {
    send_request(request);
    while (const long got = recv(channel, &order, sizeof order, 0) - long(sizeof order)) {
      if (got != -1 - long(sizeof order) || errno != EINTR) _exit(1);
    }
    if (order.verb == DONE) break;
    request = {"obeyed", {obey(order)}};
  }
  pthread_mutex_unlock(&channel_lock);
  return {cudaError_t(order.a), order.b, order.c};
}

cudaError_t fail(cudaError_t error) { return last_error = error; }

// Where the program is. The checker finds the user's own line among the frames.
struct Caller {
  void* frames[MAX_FRAMES] = {};
  Caller() { backtrace(frames, MAX_FRAMES); }
};

template <typename... Values> Reply ask_from(const Caller& caller, const char* name, Values... values) {
  Request request = {"", {u64(values)...}};
  strncpy(request.name, name, sizeof request.name - 1);
  memcpy(request.frames, caller.frames, sizeof request.frames);
  const Reply reply = exchange(request);
  if (reply.error) fail(reply.error);
  return reply;
}

template <typename... Values> Reply ask(const char* name, Values... values) { return ask_from(Caller(), name, values...); }

// For a call whose result goes through a pointer.
template <typename T, typename Value> cudaError_t give(T* target, Value value) {
  return target ? (*target = T(value), cudaSuccess) : fail(cudaErrorInvalidValue);
}
template <typename T> cudaError_t give(T* target, Reply reply) { return reply.error ? reply.error : give(target, reply.first); }

}  // namespace standin
