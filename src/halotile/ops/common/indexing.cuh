// Index arithmetic.
#pragma once
#include "ops/common/numeric.cuh"

namespace halotile {

template <typename I> __host__ __device__ constexpr I ceil_div(I value, int step) { return (value + step - 1) / step; }
template <typename I> __host__ __device__ constexpr I round_up(I value, int step) { return ceil_div(value, step) * step; }

__host__ __device__ constexpr int min_of(int a, int b) { return a < b ? a : b; }

// The largest power of two that divides `bytes`, up to the widest access.
__host__ __device__ constexpr int access_bytes(int bytes) { return bytes % 16 ? bytes & -bytes : 16; }

// Narrows a 64-bit position to where it matters, so that per-element tests can use 32 bits.
HT_INLINE int clamp_to(i64 value, int low, int high) { return value < low ? low : value > high ? high : int(value); }

// How many elements `pointer + offset` lies past a 16-byte boundary.
template <typename T> HT_INLINE int phase_of(const T* pointer, i64 offset = 0) {
  return (unsigned(reinterpret_cast<size_t>(pointer) / sizeof(T)) + unsigned(offset)) % (16 / sizeof(T));
}

// The element `count` steps of `step_bytes` on. Both factors are 32-bit, so the product is one instruction.
template <typename T> HT_INLINE T* advance(T* pointer, int count, int step_bytes) {
  return (T*)((const char*)pointer + i64(count) * step_bytes);
}

// Takes the fastest coordinate off a flat index. 32-bit division is several times as quick.
HT_INLINE i64 pop(i64& index, i64 extent) {
  const i64 quotient = index < extent ? 0 : index >> 32 ? index / extent : unsigned(index) / unsigned(extent);
  const i64 remainder = index - quotient * extent;
  return index = quotient, remainder;
}

// Division of numbers whose top bit is clear, with no division instruction. indexing.py makes the constants.
template <typename U> struct DivisorOf {
  U value, magic, shift;

  HT_INLINE U divide(U number) const { return ((sizeof(U) == 4 ? __umulhi(number, magic) : U(__umul64hi(number, magic))) + number) >> shift; }

  // Takes the fastest coordinate off a flat index.
  HT_INLINE U pop(U& index) const {
    const U quotient = divide(index), remainder = index - quotient * value;
    index = quotient;
    return remainder;
  }
};
using Divisor = DivisorOf<unsigned>;

}  // namespace halotile
