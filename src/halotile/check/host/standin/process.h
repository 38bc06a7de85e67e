// Start-up, crashes, and the sizes of the host's heap blocks.
#pragma once
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include "channel.h"

namespace standin {

void report_crash(int number, siginfo_t* info, void* context) {
  Request request = {"crash", {u64(number), u64(info->si_addr)}};
  // A device pointer is no canonical address, so the kernel does not say which one faulted. A register holds it.
#ifdef __x86_64__
  if (info->si_code == SI_KERNEL) memcpy(request.values + 2, ((ucontext_t*)context)->uc_mcontext.gregs, 16 * sizeof(u64));
#endif
  backtrace(request.frames, MAX_FRAMES);
  send_request(request);
  raise(number);
}

// Before the constructors that register kernels.
__attribute__((constructor(101))) void start() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const char* descriptors = getenv("HALOTILE_CHANNEL");
  if (!descriptors || sscanf(descriptors, "%d %d", &channel, &arena) != 2) _exit(1);
  unsetenv("HALOTILE_CHANNEL");
  fcntl(channel, F_SETFD, FD_CLOEXEC), fcntl(arena, F_SETFD, FD_CLOEXEC);
  window = (char*)map_shared(0, WINDOW_BYTES);
  setvbuf(stdout, nullptr, _IOLBF, 0);  // So that a crash loses no output.

  Caller();  // The first backtrace loads the unwinder, which a signal handler can't do.
  static char room[1 << 17];
  const stack_t stack = {room, 0, sizeof room};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = report_crash, action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND;
  const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
  for (int number : fatal) sigaction(number, &action, nullptr);
}

// A table that forgets on a collision, and so needs no lock. An entry is the rest of the address, then the size.
constexpr int SIZE_BITS = 36;
u64 heap_blocks[1 << 16];

u64* entry_of(const void* block) { return &heap_blocks[(u64(block) >> 4 ^ u64(block) >> 20) % (1 << 16)]; }

void* note_block(void* block, u64 size) {
  __atomic_store_n(entry_of(block), size >> SIZE_BITS ? 0 : u64(block) >> 20 << SIZE_BITS | size, __ATOMIC_RELAXED);
  return block;
}

// The size of the heap block that starts here, or 0 if that is unknown.
u64 heap_size(const void* block) {
  const u64 entry = __atomic_load_n(entry_of(block), __ATOMIC_RELAXED);
  return block && u64(block) % 16 == 0 && entry >> SIZE_BITS == u64(block) >> 20 ? entry % (1ull << SIZE_BITS) : 0;
}

void forget_block(void* block) {
  if (heap_size(block)) note_block(block, 0);
}

}  // namespace standin

// Weak, so that a program may bring its own allocator. operator new comes through here too.
extern "C" {
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t), __libc_free(void*);

__attribute__((weak)) void* malloc(size_t size) { return standin::note_block(__libc_malloc(size), size); }
__attribute__((weak)) void* calloc(size_t count, size_t size) { return standin::note_block(__libc_calloc(count, size), count * size); }
__attribute__((weak)) void free(void* block) { standin::forget_block(block), __libc_free(block); }
__attribute__((weak)) void* realloc(void* block, size_t size) {
  standin::forget_block(block);
  return standin::note_block(__libc_realloc(block, size), size);
}
}
