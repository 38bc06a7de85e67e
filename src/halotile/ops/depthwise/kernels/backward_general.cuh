// Any filter, stride, dilation and multiplier. Behind an activation or sequence ids, g first goes to scratch memory.
#include "ops/depthwise/kernels/backward.cuh"

namespace halotile {

struct Position {
  i64 batch, channel, at;

  // Of a flat index, with neighbours along the fastest axis.
  template <bool CHANNELS_LAST> static HT_INLINE Position of(i64 index, i64 channels, i64 length) {
    const i64 fast = pop(index, CHANNELS_LAST ? channels : length), slow = pop(index, CHANNELS_LAST ? length : channels);
    return {index, CHANNELS_LAST ? fast : slow, CHANNELS_LAST ? slow : fast};
  }
};

template <typename C, bool CHANNELS_LAST>
HT_INLINE typename C::Sum inner_at(Position p, const typename C::Element* dy, const int* ids, const char* scratch, const Geometry& g, const Backward& b) {
  if (!C::HAS_SILU && !ids) return widen(dy[p.batch * g.y_batch + p.channel * g.y_channel + p.at * g.y_step]);
  const i64 in_batch = CHANNELS_LAST ? p.at * g.channels + p.channel : p.channel * g.out_length + p.at;
  return reinterpret_cast<const typename C::Sum*>(scratch + b.inner_at)[p.batch * g.channels * g.out_length + in_batch];
}

HT_INLINE Sequences sequences_of(const int* ids, i64 batch, const Geometry& g, const Backward& b) {
  return {ids ? ids + batch * b.ids_batch : nullptr, b.ids_step, g.length};
}

template <typename C, bool CHANNELS_LAST> __global__ void inner_gradient(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < g.batch * g.channels * g.out_length; i += i64(gridDim.x) * blockDim.x) {
    const auto p = Position::of<CHANNELS_LAST>(i, g.channels, g.out_length);
    const auto sequences = sequences_of(ids, p.batch, g, b);
    const i64 first = p.at * g.stride - g.left, last = first + (g.taps - 1) * g.dilation;
    Sum own = widen(dy[p.batch * g.y_batch + p.channel * g.y_channel + p.at * g.y_step]);
    if constexpr (C::HAS_SILU) {
      const auto* row = x + p.batch * g.x_batch + p.channel / g.multiplier * g.x_channel;
      Sum z = bias_of<C>(bias, g, p.channel);
      for (i64 k = 0, at = first; k < g.taps; k++, at += g.dilation) {
        if (at >= 0 && at < g.length && sequences.joins(at, last)) z += widen(row[at * g.x_step]) * Sum(widen(w[p.channel * g.w_channel + k * g.w_tap]));
      }
      own *= silu_slope(z);
    }
    reinterpret_cast<Sum*>(scratch + b.inner_at)[i] = sequences.joins(last, last) ? own : 0;
  }
}

template <typename C, bool CHANNELS_LAST> __global__ void input_gradient(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  const i64 channels = g.channels / g.multiplier;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < g.batch * channels * g.length; i += i64(gridDim.x) * blockDim.x) {
    const auto p = Position::of<CHANNELS_LAST>(i, channels, g.length);
    const auto sequences = sequences_of(ids, p.batch, g, b);
    Sum sum = 0;
    for (i64 k = 0, first = p.at + g.left; k < g.taps && first >= 0; k++, first -= g.dilation) {
      i64 output = first;
      if ((g.stride > 1 && pop(output, g.stride)) || output >= g.out_length || !sequences.joins(p.at, p.at + (g.taps - 1 - k) * g.dilation)) continue;
      for (i64 filter = p.channel * g.multiplier; filter < (p.channel + 1) * g.multiplier; filter++) {
        sum += Sum(widen(w[filter * g.w_channel + k * g.w_tap])) * inner_at<C, CHANNELS_LAST>({p.batch, filter, output}, dy, ids, scratch, g, b);
      }
    }
    dx[p.batch * b.dx_batch + p.channel * b.dx_channel + p.at * b.dx_step] = narrow<typename C::Element>(sum);
  }
}

// A warp takes TAPS taps, with the bias as one more, over a run of one batch's outputs. Its lanes go along the
// fastest axis: each has its own filter, or they share one.
template <typename C, bool CHANNELS_LAST, int TAPS> __global__ void filter_gradient(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  const int lane = threadIdx.x % WARP;
  i64 part = i64(blockIdx.x) * (blockDim.x / WARP) + threadIdx.x / WARP;
  const i64 first_tap = pop(part, ceil_div(g.taps + 1, TAPS)) * TAPS;
  const i64 filter = CHANNELS_LAST ? pop(part, ceil_div(g.channels, WARP)) * WARP + lane : pop(part, g.channels);
  if (part >= b.parts || filter >= g.channels) return;
  i64 batch = part;
  const i64 start = pop(batch, b.pieces) * b.run;
  const auto sequences = sequences_of(ids, batch, g, b);
  x += batch * g.x_batch + filter / g.multiplier * g.x_channel;

  Sum sums[TAPS] = {};
  for (i64 output = start + (CHANNELS_LAST ? 0 : lane); output < min(start + b.run, g.out_length); output += CHANNELS_LAST ? 1 : WARP) {
    const Sum own = inner_at<C, CHANNELS_LAST>({batch, filter, output}, dy, ids, scratch, g, b);
    const i64 first = output * g.stride - g.left;
#pragma unroll
    for (int k = 0; k < TAPS; k++) {
      const i64 tap = first_tap + k, at = first + tap * g.dilation;
      if (tap == g.taps) sums[k] += own;
      if (tap < g.taps && at >= 0 && at < g.length && sequences.joins(at, first + (g.taps - 1) * g.dilation)) sums[k] += own * widen(x[at * g.x_step]);
    }
  }
#pragma unroll
  for (int k = 0; k < TAPS; k++) {
    const Sum sum = CHANNELS_LAST ? sums[k] : warp_sum(sums[k]);
    if (first_tap + k <= g.taps && (CHANNELS_LAST || lane == 0)) {
      reinterpret_cast<Sum*>(scratch + b.partial_at)[(part * (g.taps + 1) + first_tap + k) * g.channels + filter] = sum;
    }
  }
}

}  // namespace halotile
