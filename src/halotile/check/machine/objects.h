// Global and shared objects, with their shadow state.
#pragma once
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#include "program.h"

// Kernels use the same index in several buffers. If these and their shadows all started on a page's edge, those
// elements would compete for one set of the cache. So each large array starts some way into its mapping.
inline u64 next_skew() {
  constexpr u64 STEP = 4096 + 256, STEPS = 31;
  static std::atomic<u64> made;
  return made++ % STEPS * STEP;
}

// Zeroed storage that costs memory only where it is touched.
template <typename T>
class Sparse {
 public:
  Sparse() = default;
  explicit Sparse(u64 count) : bytes_(count * sizeof(T) + 16) {
    if (bytes_ >= 16 * LARGE) bytes_ += skew_ = next_skew();
    void* memory = bytes_ < LARGE ? std::calloc(bytes_, 1)
                                  : mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!memory || memory == MAP_FAILED) throw std::bad_alloc();
    // Strided kernels otherwise wait on the TLB. A vast buffer may be touched thinly, and keeps small pages.
    if (bytes_ >= 16 * LARGE && bytes_ <= 1024 * LARGE) madvise(memory, bytes_, MADV_HUGEPAGE);
    items_ = reinterpret_cast<T*>(static_cast<u8*>(memory) + skew_);
  }
  Sparse(Sparse&& other) noexcept { *this = std::move(other); }
  Sparse& operator=(Sparse&& other) noexcept {
    std::swap(items_, other.items_), std::swap(bytes_, other.bytes_), std::swap(skew_, other.skew_);
    return *this;
  }
  ~Sparse() { bytes_ < LARGE ? std::free(items_) : void(munmap(start(), bytes_)); }

  // Zeroes it again, and gives large storage back to the system.
  void clear() {
    if (bytes_ >= LARGE)
      madvise(start(), bytes_, MADV_DONTNEED);
    else if (items_)
      std::memset(items_, 0, bytes_);
  }

  T* get() const { return items_; }
  T& operator[](u64 index) const { return items_[index]; }

 private:
  static constexpr u64 LARGE = 1 << 18;
  void* start() const { return reinterpret_cast<u8*>(items_) - skew_; }

  T* items_ = nullptr;
  u64 bytes_ = 0, skew_ = 0;
};

// One access, as the race detector remembers it.
struct Stamp {
  u32 time;
  u32 block;  // A serial number that rises through all launches, so old stamps never need clearing.
  u32 thread : 10, manner : 6, site : 16;

  // Orders stamps by block, and then by time.
  u64 moment() const { return u64(block) << 32 | time; }
};

// The highest serial of any block, and its time.
struct Moment {
  u32 block, time;
};

// For each grain of an object: its last plain write, and two of the accesses that may go on side by side.
struct History {
  int grain_shift = -1;  // Grains start as wide as the first access, and split when a narrower one comes.
  bool has_strong_writes = false;
  Moment last_read{}, last_write{};  // While these are in the past, nothing here needs a look.
  Sparse<Stamp> write, recent, earlier;
  Sparse<u8> write_count;
};

enum ObjectFlag : u32 {
  WRITABLE = 1 << 0,
  TRACKED = 1 << 1,  // Has a `defined` mask. Otherwise every byte counts as written.
  FREED = 1 << 2,
  WAS_READ = 1 << 3,
  WAS_WRITTEN = 1 << 4,
  ON_HEAP = 1 << 5,
  READ_NOW = 1 << 6,  // By the launch under way.
  WRITTEN_NOW = 1 << 7,
  FOLLOWED = 1 << 8,  // Every use of its bytes is seen, so an undefined result can wait here to be judged.
};

struct Object {
  u64 address = 0, size = 0;
  u8* data = nullptr;
  u32 slot = 0, label = 0, flags = 0;
  Sparse<u8> storage, defined;  // `defined` has a bit for each bit of data.
  Sparse<u32> origins;          // For each word: where its undefined bits were read, or 0 if they were never written.
  History history;
  Sparse<u32> saved_in;  // For each page: the last generation of undo.h that holds it.

  Object() = default;
  Object(u64 address, u64 size, u8* borrowed, u32 label, u32 flags)
      : address(address), size(size), label(label), flags(flags) {
    if (!borrowed) storage = Sparse<u8>(size);
    data = borrowed ? borrowed : storage.get();
    if (flags & TRACKED) defined = Sparse<u8>(size), origins = Sparse<u32>(size / 4 + 1);
  }

  void release() {
    flags |= FREED, data = nullptr;
    storage = {}, defined = {}, origins = {}, history = {}, saved_in = {};
  }
};
