// What the backward kernels share. With g the output's gradient taken back through the activation,
//
//   dx[i] = the sum over k of w[k] g[i + left - k],    dw[k] = the sum over i of x[i] g[i + left - k],
//
// so one window of g serves both. dw and the bias's gradient go as partial sums to scratch memory, laid out as
// [part][tap, then bias][filter], and add_parts adds those in a fixed order: every run gives the same bits.
//
// With gates, x there is the gated input and g takes in the output gate. The first sum is then the gated input's
// gradient: dx is that times the input gate, and the gate's gradient is that times x. The output gate's is dy times the
// activated sum.
#pragma once
#include "ops/common/complex.cuh"
#include "ops/depthwise/kernels/sequences.cuh"

namespace halotile {

// Geometry's y is the output's gradient.
struct Backward {
  i64 dx_batch, dx_channel, dx_step, dy_low, dy_high;
  i64 first, steps, run, pieces, parts;  // A row's steps go from `first` up to `steps`, in `pieces`.
  i64 partial_at;                        // An offset in the scratch memory.
};

#define HT_BACKWARD_POINTERS                                                            \
  const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,  \
      const typename C::Bias* __restrict__ bias, const int* __restrict__ ids,           \
      const typename C::Element* __restrict__ dy, typename C::Element* __restrict__ dx, \
      typename C::Weight* __restrict__ dw, typename C::Bias* __restrict__ dbias, char* __restrict__ scratch
#define HT_BACKWARD_PARAMETERS \
  HT_BACKWARD_POINTERS, const __grid_constant__ Geometry g, const __grid_constant__ Backward b
#define HT_GATED_BACKWARD_PARAMETERS                                                      \
  HT_BACKWARD_POINTERS, HT_GATE_POINTERS, typename C::Element *__restrict__ dinput_gate,  \
      typename C::Element *__restrict__ doutput_gate, const __grid_constant__ Geometry g, \
      const __grid_constant__ Backward b, const __grid_constant__ GateLayouts layouts

template <typename Sum>
HT_INLINE Sum& partial_sum(char* scratch, const Geometry& g, const Backward& b, i64 part, i64 tap, i64 filter) {
  return reinterpret_cast<Sum*>(scratch + b.partial_at)[(part * (g.taps + 1) + tap) * g.channels + filter];
}

// The tap after the last is the bias.
template <typename C>
HT_INLINE void store_gradient(typename C::Weight* dw, typename C::Bias* dbias, const Geometry& g, i64 tap, i64 filter,
                              typename C::Sum sum) {
  if (tap < g.taps)
    dw[filter * g.taps + tap] = convert<typename C::Weight>(sum);
  else if (dbias)
    dbias[filter] = convert<typename C::Bias>(sum);
}

template <typename C, int WARPS>
__global__ void __launch_bounds__(WARPS* WARP) add_parts(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  __shared__ Sum of_warp[WARPS][WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, warps = blockDim.x / WARP;
  const i64 count = (g.taps + 1) * g.channels, index = i64(blockIdx.x) * WARP + lane;
  Sum sum = 0;
#pragma unroll 8
  for (i64 part = warp; part < b.parts && index < count; part += warps)
    sum += reinterpret_cast<const Sum*>(scratch + b.partial_at)[part * count + index];
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp || index >= count) return;
  for (int other = 1; other < warps; other++) sum += of_warp[other][lane];
  i64 tap = index;
  const i64 filter = pop(tap, g.channels);
  store_gradient<C>(dw, dbias, g, tap, filter, sum);
}

}  // namespace halotile
