// The fused backward kernels leave the states out. Those change only the first `left` outputs of each sequence, so
// this kernel mends what these few reach. It has no stride, dilation or multiplier either.
//
// For each sequence and channel, a thread takes one of: a token's gradient, which it overwrites; a gradient of the
// state; or what a tap or the bias gains, which goes into one more set of partial sums.
#include "ops/depthwise/kernels/backward.cuh"
#include "ops/depthwise/kernels/samples.cuh"

namespace halotile {

template <typename C, typename E>
__global__ void mend_heads(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                           const typename C::Bias* __restrict__ bias, const int* __restrict__ ids,
                           const typename E::State* __restrict__ states, const i64* __restrict__ starts,
                           const typename C::Element* __restrict__ dy, typename C::Element* __restrict__ dx,
                           typename E::State* __restrict__ dstates, char* __restrict__ scratch,
                           const __grid_constant__ Geometry g, const __grid_constant__ Backward b,
                           const __grid_constant__ Surroundings s) {
  using Sum = typename C::Sum;
  i64 state = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 channel = pop(state, g.channels), item = pop(state, 2 * g.left + g.taps + 1);
  if (state >= s.states) return;
  const Tokens<E> tokens{ids, starts, g};
  const Sequence own = tokens.of_state(state);
  const Samples<C, E> samples(x, states, tokens, s, own.batch, channel);
  const typename C::Weight* filter = w + channel * g.w_channel;
  const Sum offset = bias_of<C>(bias, g, channel);
  const auto is_own = [&](i64 at) { return at < g.length && own.id >= 0 && tokens.id_at(own.batch, at) == own.id; };
  const auto outer = [&](i64 output) -> Sum {
    return widen(dy[own.batch * g.y_batch + channel * g.y_channel + output * g.y_step]);
  };
  const auto inner = [&](i64 output) { return outer(output) * C::slope(samples.sum(filter, offset, output)); };

  if (item < 2 * g.left) {
    const i64 at = own.start - g.left + item;
    if (item < g.left) {
      dstates[(state * g.channels + channel) * g.left + item] =
          convert<typename E::State>(gathered<C>(tokens, own.batch, own.id, at, filter, inner));
    } else if (C::HAS_ACTIVATION && is_own(at)) {
      dx[own.batch * b.dx_batch + channel * b.dx_channel + at * b.dx_step] =
          narrow<typename C::Element>(gathered<C>(tokens, own.batch, own.id, at, filter, inner));
    }
    return;
  }
  const i64 tap = item - 2 * g.left;
  Sum gain = 0;
  for (i64 output = own.start; output < own.start + g.left; output++) {
    if (!is_own(output)) continue;
    const Sum stateless = outer(output) * C::slope(samples.template sum<false>(filter, offset, output));
    const i64 at = output - g.left + tap;
    if (tap == g.taps) {
      gain += inner(output) - stateless;
    } else {
      gain += inner(output) * samples.get(at, output) - stateless * samples.template get<false>(at, output);
    }
  }
  partial_sum<Sum>(scratch, g, b, g.batch * b.pieces + state, tap, channel) = gain;
}

}  // namespace halotile
