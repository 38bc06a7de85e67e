// What the backward kernels share. With g the output's gradient taken back through the activation,
//
//   dx[i] = the sum over k of w[k] g[i + left - k],    dw[k] = the sum over i of x[i] g[i + left - k],
//
// so one window of g serves both. dw and the bias's gradient go as partial sums to scratch memory, laid out as
// [part][tap, then bias][filter], and add_parts adds those in a fixed order: every run gives the same bits.
#pragma once
#include "ops/common/complex.cuh"
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

// Geometry's y is the output's gradient. The twin is in gpu_backward.py.
struct Backward {
  i64 dx_batch, dx_channel, dx_step, ids_batch, ids_step;
  i64 first, steps, run, pieces, parts;  // A row's steps start at `first`, and go in `pieces`.
  i64 partial_at, masks_at, inner_at;    // Offsets in the scratch memory.
};

#define HT_BACKWARD_PARAMETERS \
  const typename C::Element *__restrict__ x, const typename C::Weight *__restrict__ w, const typename C::Bias *__restrict__ bias, \
      const int *__restrict__ ids, const typename C::Element *__restrict__ dy, typename C::Element *__restrict__ dx, \
      typename C::Weight *__restrict__ dw, typename C::Bias *__restrict__ dbias, char *__restrict__ scratch, \
      const __grid_constant__ Geometry g, const __grid_constant__ Backward b

template <typename Sum> HT_INLINE Sum silu_slope(Sum z) {
  const Sum s = sigmoid(z);
  return s + z * s * (1 - s);
}

// With sequence ids, which input a tap of an output may use: one that has the id of the output's last tap.
struct Sequences {
  const int* ids;
  i64 step, length;

  HT_INLINE bool joins(i64 input, i64 last) const {
    return !ids || (input >= 0 && last < length && ids[last * step] >= 0 && ids[input * step] == ids[last * step]);
  }
};

// For the window kernels: bit k of an output's mask says whether its tap k counts.
template <typename C> __global__ void make_masks(HT_BACKWARD_PARAMETERS) {
  const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  i64 batch = index;
  const i64 start = pop(batch, g.out_length) - g.left;
  if (batch >= g.batch) return;
  const Sequences sequences{ids + batch * b.ids_batch, b.ids_step, g.length};
  unsigned mask = 0;
  for (int k = 0; k < g.taps; k++) mask |= unsigned(sequences.joins(start + k, start + g.taps - 1)) << k;
  reinterpret_cast<unsigned*>(scratch + b.masks_at)[index] = mask;
}

template <typename C, int WARPS> __global__ void __launch_bounds__(WARPS* WARP) add_parts(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  __shared__ Sum of_warp[WARPS][WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const i64 count = (g.taps + 1) * g.channels, index = i64(blockIdx.x) * WARP + lane;
  Sum sum = 0;
#pragma unroll 4
  for (i64 part = warp; part < b.parts && index < count; part += WARPS) sum += reinterpret_cast<const Sum*>(scratch + b.partial_at)[part * count + index];
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp || index >= count) return;
  for (int other = 1; other < WARPS; other++) sum += of_warp[other][lane];
  i64 tap = index;
  const i64 filter = pop(tap, g.channels);
  if (tap < g.taps) dw[filter * g.taps + tap] = convert<typename C::Weight>(sum);
  else if (dbias) dbias[filter] = convert<typename C::Bias>(sum);
}

}  // namespace halotile
