// What every depthwise kernel shares: its arguments, and the formula that it must agree with.
#pragma once
#include "ops/common/activations.cuh"
#include "ops/common/pack.cuh"
#include "ops/depthwise/kernels/gates.cuh"

namespace halotile {

template <typename Element_, typename Weight_, typename Bias_, typename Activation>
struct Conv {
  using Element = Element_;
  using Weight = Weight_;
  using Bias = Bias_;
  using Sum = sum_t<Element>;
  static constexpr bool HAS_ACTIVATION = !is_same<Activation, Identity>;

  static HT_INLINE Sum activate(Sum sum) { return Activation::apply(sum); }
  static HT_INLINE Sum slope(Sum sum) { return Activation::slope(sum); }
};

// Strides count elements, and channels are the result's.
struct Geometry {
  i64 batch, channels, length, out_length, taps, multiplier, stride, dilation, left;
  i64 x_batch, x_channel, x_step;
  i64 y_batch, y_channel, y_step;
  i64 w_channel, w_tap, bias_channel, ids_batch;
  i64 x_low, x_high;  // Every element of x has an offset in [x_low, x_high).
};

// How a flat index below `count` names a piece of work. Each kernel says which of the axes it uses.
struct Tiling {
  unsigned count;
  Divisor lanes, phases, tiles, channels, multiplier;
};

template <typename C>
HT_INLINE typename C::Sum bias_of(const typename C::Bias* bias, const Geometry& g, i64 channel) {
  return bias ? typename C::Sum(widen(bias[channel * g.bias_channel])) : 0;
}

// One output before its activation, from its channel's row of x and its filter. Padding counts as zeros.
template <typename C, typename G>
HT_INLINE typename C::Sum plain_sum(const typename C::Element* row, const typename C::Weight* filter,
                                    typename C::Sum bias, const Geometry& g, i64 position, const GatedRow<G>& gates) {
  using Sum = typename C::Sum;
  Sum sum = bias;
  i64 at = position * g.stride - g.left;
#pragma unroll 4
  for (i64 tap = 0; tap < g.taps; tap++, at += g.dilation) {
    const Sum value = at >= 0 && at < g.length ? gates.input(widen(row[at * g.x_step]), at) : 0;
    sum += value * Sum(widen(filter[tap * g.w_tap]));
  }
  return sum;
}

}  // namespace halotile
