// A lowered kernel, as program.py packs it, and the values that it computes with.
#pragma once
#include <vector>

#include "operations.h"

constexpr int WARP = 32;
constexpr u32 ALL_LANES = ~0u;

// One lane's value.
//
// A 32-bit value is kept sign-extended, and sums, products and left shifts of such values are computed in 64
// bits. The upper half therefore holds what the result would have been without wrapping.
struct Cell {
  u64 bits;
  u32 origin;  // If not 0, `undefined` marks bits that nothing wrote, and this says where they were read.
  u32 wrap;    // If not 0, the site where a 32-bit result first left its range.
  u64 undefined;
};

constexpr u32 COMPUTED = 1u << 31;            // In an origin: arithmetic has been done, so this is no mere copy.
constexpr u32 UNSET_REGISTER = COMPUTED - 1;  // An origin: no instruction has looked at the value yet.
constexpr u32 LEFT_OUT = COMPUTED - 2;        // An origin: work that the check left out may have written it.
constexpr u32 STORED = COMPUTED - 3;          // An origin: logged as an UNDEFINED_STORE, which a use makes an error.
constexpr u32 BY_PRODUCT = 1u << 31;          // In a wrap: a product overflowed, whether signed or unsigned.
constexpr u32 DIVIDED = 1u << 30;             // In a wrap: a division has brought the wrong value back into range.

inline Cell defined_cell(u64 bits) { return {bits, 0, 0, 0}; }
inline bool is_left_out(const Cell& value) { return (value.origin & ~COMPUTED) == LEFT_OUT; }
inline bool was_stored(const Cell& value) { return (value.origin & ~COMPUTED) == STORED; }

// The cells of a warp's lanes, field by field. Most instructions touch only the bits and the two masks.
//
// An operand is a register's index in the frame or, if negative, counts back from the end of the constants.
struct alignas(64) Register {
  u64 bits[WARP];
  u32 undefined_lanes, wrapped_lanes;  // The lanes for which the fields below hold something.
  u32 origin[WARP], wrap[WARP];
  u64 undefined[WARP];

  u32 wrap_at(int lane) const { return wrapped_lanes >> lane & 1 ? wrap[lane] : 0; }
  Cell get(int lane) const {
    const bool is_undefined = undefined_lanes >> lane & 1;
    return {bits[lane], is_undefined ? origin[lane] : 0, wrap_at(lane), is_undefined ? undefined[lane] : 0};
  }
  void set(int lane, const Cell& value) {
    const u32 self = 1u << lane;
    bits[lane] = value.bits;
    undefined_lanes &= ~self;
    wrapped_lanes &= ~self;
    if (value.origin) {
      undefined_lanes |= self;
      origin[lane] = value.origin;
      undefined[lane] = value.undefined;
    }
    if (value.wrap) {
      wrapped_lanes |= self;
      wrap[lane] = value.wrap;
    }
  }
};

template <typename Visit>
void for_each_lane(u32 lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

struct Variable {
  u32 label, offset, size;
};

// A parameter or result is a register or, if `size` is not 0, bytes at `place` in the frame's local memory.
struct Slot {
  i32 place, size;
};

struct Function {
  u32 entry, registers, local_bytes, first_local, locals;
  u32 unset, unsets;               // In the lists: registers that might be read before they are written.
  u32 slots, parameters, results;  // In the lists: a Slot for each parameter, then for each result.
  u32 address;                     // What a pointer to it holds.
};

struct Program {
  std::vector<Instruction> code;
  std::vector<Function> functions;                   // The kernel comes first.
  std::vector<Variable> locals, shared, parameters;  // Dynamic shared memory comes first.
  std::vector<i32> lists;
  std::vector<u64> constants;  // The last ones, in reverse, are the kernel's scalar parameters.
};
