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
HT_INLINE typename C::Sum inner_at(Position p, const typename C::Element* dy, bool has_ids, const char* scratch, const Geometry& g, const Backward& b) {
  if (!C::HAS_SILU && !has_ids) return widen(dy[p.batch * g.y_batch + p.channel * g.y_channel + p.at * g.y_step]);
  const i64 in_batch = CHANNELS_LAST ? p.at * g.channels + p.channel : p.channel * g.out_length + p.at;
  return reinterpret_cast<const typename C::Sum*>(scratch + b.inner_at)[p.batch * g.channels * g.out_length + in_batch];
}

template <typename C, bool CHANNELS_LAST> __global__ void inner_gradient(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < g.batch * g.channels * g.out_length; i += i64(gridDim.x) * blockDim.x) {
    const auto p = Position::of<CHANNELS_LAST>(i, g.channels, g.out_length);
    const Sequences sequences(ids, g, p.batch);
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
    const Sequences sequences(ids, g, p.batch);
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

// A warp takes TAPS taps over a run of one batch's outputs. Its lanes go along the fastest axis: each has its own
// filter, or they share one. A lane takes OWNED outputs at once. SLIDES promises no stride, dilation or ids, so that
// adjacent outputs share their inputs.
template <typename C, bool CHANNELS_LAST, int TAPS, int OWNED, bool SLIDES, bool HAS_IDS, int WARPS>
__global__ void __launch_bounds__(WARPS* WARP, 16 / WARPS) filter_gradient(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  constexpr int APART = CHANNELS_LAST || SLIDES ? 1 : WARP, TOGETHER = OWNED * (CHANNELS_LAST ? 1 : WARP);
  const int lane = threadIdx.x % WARP;
  i64 part = i64(blockIdx.x) * WARPS + threadIdx.x / WARP;
  const i64 first_tap = pop(part, ceil_div(g.taps, TAPS)) * TAPS;
  const i64 filter = CHANNELS_LAST ? pop(part, ceil_div(g.channels, WARP)) * WARP + lane : pop(part, g.channels);
  if (part >= b.parts || filter >= g.channels) return;
  i64 batch = part;
  const i64 start = pop(batch, b.pieces) * b.run, end = min(start + b.run, g.out_length);
  const Sequences sequences(HAS_IDS ? ids : nullptr, g, batch);
  x += batch * g.x_batch + filter / g.multiplier * g.x_channel;

  Sum sums[TAPS] = {}, total = 0;
  const auto add = [&](i64 output, i64 first, bool is_interior) {
    const auto input = [&](i64 ahead) -> Sum {
      return is_interior || size_t(first + ahead) < size_t(g.length) ? widen((x + first * g.x_step)[ahead * g.x_step]) : 0;
    };
    Sum window[OWNED + TAPS - 1];
#pragma unroll
    for (int i = 0; i < OWNED + TAPS - 1 && SLIDES; i++) window[i] = input(i);
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      const i64 own = output + i * APART;
      if (!is_interior && own >= end) break;
      const Sum inner = inner_at<C, CHANNELS_LAST>({batch, filter, own}, dy, HAS_IDS, scratch, g, b);
      total += inner;
#pragma unroll
      for (int k = 0; k < TAPS; k++) {
        const i64 ahead = i * APART * g.stride + k * g.dilation;
        if (SLIDES) sums[k] += inner * window[i + k];
        else if (!HAS_IDS || (first + ahead <= own && sequences.joins(first + ahead, own))) sums[k] += inner * input(ahead);
      }
    }
  };
  for (i64 output = start + (CHANNELS_LAST ? 0 : SLIDES ? lane * OWNED : lane); output < end; output += TOGETHER) {
    const i64 first = output * g.stride - g.left + first_tap * g.dilation;
    const i64 last = first + (OWNED - 1) * APART * g.stride + (TAPS - 1) * g.dilation;
    if (first >= 0 && last < g.length && output + (OWNED - 1) * APART < end) add(output, first, true);
    else add(output, first, false);
  }
#pragma unroll
  for (int k = 0; k <= TAPS; k++) {
    const Sum own = k < TAPS ? sums[k % TAPS] : total, sum = CHANNELS_LAST ? own : warp_sum(own);
    if ((k < TAPS ? first_tap + k < g.taps : first_tap == 0) && (CHANNELS_LAST || lane == 0)) {
      partial_sum<Sum>(scratch, g, b, part, k < TAPS ? first_tap + k : g.taps, filter) = sum;
    }
  }
}

}  // namespace halotile
