// A pointer names its object. Each buffer, shared array, local variable and parameter sits in the middle of
// its own 2^40 bytes of address space, so an index that runs off one never lands in another, and the fact
// survives any arithmetic, store or shuffle with no shadow state.
//
//   bits 60 to 63: the space.   bits 40 to 59: the object.   bits 0 to 39: 2^39 + the offset.
//
// Addresses below 2^47 are the host's own: managed and pinned memory, or a mistake.
#pragma once
#include <algorithm>

#include "program.h"

constexpr int OBJECT_SHIFT = 40, SPACE_SHIFT = 60, FIRST_SPACE = 3;
constexpr u32 MAX_OBJECTS = 1 << 20;
constexpr int LOCALS_SHIFT = 12;  // A local's object is its frame's depth, then its index in the function.

inline u64 make_address(Space space, u32 object, i64 offset = 0) {
  return (u64(FIRST_SPACE + int(space)) << SPACE_SHIFT | u64(object) << OBJECT_SHIFT | 1ull << (OBJECT_SHIFT - 1)) + offset;
}
inline bool is_host_address(u64 address) { return address >> 47 == 0; }
inline Space space_of(u64 address) { return is_host_address(address) ? Space::GLOBAL : Space((address >> SPACE_SHIFT) - FIRST_SPACE); }
inline u32 object_of(u64 address) { return address >> OBJECT_SHIFT & (MAX_OBJECTS - 1); }
inline i64 offset_of(u64 address) { return i64(address & low_bits(OBJECT_SHIFT)) - (1ll << (OBJECT_SHIFT - 1)); }

// Shared memory also has 32-bit addresses, with 2^24 bytes for each array.
constexpr int WINDOW_SHIFT = 24;
constexpr i64 WINDOW_MIDDLE = 1 << (WINDOW_SHIFT - 1);

inline u64 to_shared_window(u64 address) {
  if (space_of(address) != Space::SHARED) return 0;
  return ((object_of(address) + 1ull) << WINDOW_SHIFT) + WINDOW_MIDDLE + std::clamp(offset_of(address), -WINDOW_MIDDLE, WINDOW_MIDDLE - 16 + i64(address % 16));
}
inline u64 from_shared_window(u32 address) {
  if (address >> WINDOW_SHIFT == 0) return address;
  return make_address(Space::SHARED, (address >> WINDOW_SHIFT) - 1, i64(address & low_bits(WINDOW_SHIFT)) - WINDOW_MIDDLE);
}
