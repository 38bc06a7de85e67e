// Filters and patches as float16 operands of the tensor cores.
//
// The left matrix is 16 filters and the right one 8 pixels: a tile. The order of a product's terms is free, so in
// each step of 16 taps lane (g, t) takes taps 4t to 4t + 3, which is one Philox block.
#pragma once
#include "ops/common/ptx.cuh"
#include "ops/random_conv/kernels/bank.cuh"

namespace halotile {

// Rounds four values, and leaves in them what the rounding lost.
HT_INLINE uint2 take_halves(float (&values)[4]) {
  const auto rounded = Pack<__half, 4>::rounded(values);
#pragma unroll
  for (int i = 0; i < 4; i++) values[i] -= rounded[i];
  return make_uint2(rounded.word[0], rounded.word[1]);
}

// A pixel's patch, shared by four lanes and scaled by its own power of two to suit float16.
template <typename B> struct ScaledPatch {
  typename B::Patch patch;
  float down, up;

  HT_INLINE ScaledPatch(const typename B::Patch& patch, const Geometry& g, int lane) : patch(patch) {
    float peak = 0;
#pragma unroll 8
    for (int i = 0; i < 4 * ceil_div(B::TAPS, 16); i++) peak = fmaxf(peak, fabsf(patch.at(g, i / 4 * 16 + lane % 4 * 4 + i % 4)));
    for (int distance = 1; distance <= 2; distance++) peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
    const int exponent = min(max(__float_as_int(peak) >> 23, 1), 253);
    down = __int_as_float((254 - exponent) << 23), up = __int_as_float(exponent << 23);
  }

  HT_INLINE void read(float (&values)[4], const Geometry& g, int step, int lane) const {
#pragma unroll
    for (int i = 0; i < 4; i++) values[i] = patch.at(g, 16 * step + lane % 4 * 4 + i) * down;
  }
};

// A lane's share of 16 filters for one step: that of `filter`, and of the one `apart` after it. Each part adds 11 bits.
template <typename B, int PARTS> struct Fragment {
  unsigned words[PARTS][4];

  HT_INLINE void make(const float* given, const Geometry& g, i64 filter, int apart, int step, int lane) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float w[4];
      B::taps(w, given, g, filter + apart * half, 4 * step + lane % 4);
#pragma unroll
      for (int part = 0; part < PARTS; part++) {
        const uint2 halves = take_halves(w);
        words[part][half] = halves.x, words[part][2 + half] = halves.y;
      }
    }
  }

  template <int USED = PARTS> HT_INLINE void multiply(float (&z)[4], uint2 taps) const {
    const unsigned right[2] = {taps.x, taps.y};
#pragma unroll
    for (int part = 0; part < USED; part++) mma_16x8x16<__half>(z, words[part], right);
  }
};

}  // namespace halotile
