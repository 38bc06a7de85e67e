// Any shape, strides and surroundings: one thread an element, with neighbours along the result's fastest axis.
#include "ops/depthwise/kernels/samples.cuh"

namespace halotile {

struct Position {
  i64 batch, channel, at;
};

template <bool CHANNELS_LAST, typename Visit>
HT_INLINE void for_each_element(i64 batch, i64 channels, i64 length, const Surroundings& s, Visit visit) {
  length -= s.skipped;
  for (i64 flat = i64(blockIdx.x) * blockDim.x + threadIdx.x; flat < batch * channels * length;
       flat += i64(gridDim.x) * blockDim.x) {
    i64 index = flat;
    const i64 fast = pop(index, CHANNELS_LAST ? channels : length),
              slow = pop(index, CHANNELS_LAST ? length : channels);
    const i64 at = CHANNELS_LAST ? slow : fast;
    visit(Position{index, CHANNELS_LAST ? fast : slow, at < s.first_skipped ? at : at + s.skipped}, flat);
  }
}

HT_INLINE i64 offset_in_y(const Geometry& g, i64 batch, i64 filter, i64 output) {
  return batch * g.y_batch + filter * g.y_channel + output * g.y_step;
}

template <typename C, typename E, typename G>
HT_INLINE void write_output(const typename C::Element* x, const typename C::Weight* w, const typename C::Bias* bias,
                            const typename E::State* states, typename C::Element* y, const Tokens<E>& tokens,
                            const Surroundings& s, Position p, const G& gates) {
  const Geometry& g = tokens.g;
  const auto row = gates.row(p.batch, p.channel / g.multiplier, p.channel);
  const Samples<C, E, G> samples(x, states, tokens, s, p.batch, row.x_channel, row);
  const auto sum = samples.sum(w + p.channel * g.w_channel, bias_of<C>(bias, g, p.channel), p.at);
  y[offset_in_y(g, p.batch, p.channel, p.at)] =
      narrow<typename C::Element>(row.output(tokens.is_token(p.batch, p.at) ? C::activate(sum) : 0, p.at));
}

template <typename C, typename E, bool CHANNELS_LAST>
__global__ void general(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                        const typename C::Bias* __restrict__ bias, const int* __restrict__ ids,
                        const typename E::State* __restrict__ states, const i64* __restrict__ starts,
                        typename C::Element* __restrict__ y, const __grid_constant__ Geometry g,
                        const __grid_constant__ Surroundings s) {
  const Tokens<E> tokens{ids, starts, g};
  for_each_element<CHANNELS_LAST>(g.batch, g.channels, g.out_length, s, [&](Position p, i64) {
    write_output<C>(x, w, bias, states, y, tokens, s, p, NoGates<C>{});
  });
}

// With ONLY_HEADS, it writes just the outputs that a state reaches.
template <typename C, typename G, typename E, bool CHANNELS_LAST, bool ONLY_HEADS>
__global__ void gated_general(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                              const typename C::Bias* __restrict__ bias, const int* __restrict__ ids,
                              const typename E::State* __restrict__ states, const i64* __restrict__ starts,
                              typename C::Element* __restrict__ y, HT_GATE_POINTERS, const __grid_constant__ Geometry g,
                              const __grid_constant__ Surroundings s, const __grid_constant__ GateLayouts layouts) {
  const Tokens<E> tokens{ids, starts, g};
  const G gates{input_gate, output_gate, residual, &layouts};
  const i64 rows = ONLY_HEADS ? s.states : g.batch, length = ONLY_HEADS ? min(g.left, g.length) : g.out_length;
  for_each_element<CHANNELS_LAST>(rows, g.channels, length, s, [&](Position p, i64) {
    if constexpr (ONLY_HEADS) {
      const Sequence own = tokens.of_state(p.batch);
      p = {own.batch, p.channel, own.start + p.at};
      if (p.at >= g.length || tokens.id_at(p.batch, p.at) != own.id) return;
    }
    write_output<C>(x, w, bias, states, y, tokens, s, p, gates);
  });
}

// The output's gradient, taken back through the activation. `inner` has no gaps, and may be dy itself.
template <typename C, typename E, bool CHANNELS_LAST>
__global__ void inner_gradient(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                               const typename C::Bias* __restrict__ bias, const int* __restrict__ ids,
                               const typename E::State* __restrict__ states, const i64* __restrict__ starts,
                               const typename C::Element* dy, typename C::Element* inner,
                               const __grid_constant__ Geometry g, const __grid_constant__ Surroundings s) {
  for_each_element<CHANNELS_LAST>(g.batch, g.channels, g.out_length, s, [&](Position p, i64 flat) {
    const Samples<C, E> samples(x, states, {ids, starts, g}, s, p.batch, p.channel / g.multiplier);
    const auto sum = samples.sum(w + p.channel * g.w_channel, bias_of<C>(bias, g, p.channel), p.at);
    inner[flat] = narrow<typename C::Element>(widen(dy[offset_in_y(g, p.batch, p.channel, p.at)]) * C::slope(sum));
  });
}

// What all of a channel's filters carry back from y to one position.
template <typename C, typename E>
HT_INLINE typename C::Sum carried_back(const typename C::Element* y, const typename C::Weight* w,
                                       const Tokens<E>& tokens, Position p, int id) {
  const Geometry& g = tokens.g;
  typename C::Sum sum = 0;
  for (i64 filter = p.channel * g.multiplier; filter < (p.channel + 1) * g.multiplier; filter++) {
    sum += gathered<C>(tokens, p.batch, id, p.at, w + filter * g.w_channel,
                       [&](i64 output) { return widen(y[offset_in_y(g, p.batch, filter, output)]); });
  }
  return sum;
}

// x from y. A sample also gets what falls on the places in the padding that repeat it.
template <typename C, typename E, bool CHANNELS_LAST>
__global__ void transposed(const typename C::Element* __restrict__ y, const typename C::Weight* __restrict__ w,
                           const typename C::Bias* __restrict__ bias, const int* __restrict__ ids,
                           typename C::Element* __restrict__ x, const __grid_constant__ Geometry g,
                           const __grid_constant__ Surroundings s) {
  const Tokens<E> tokens{ids, nullptr, g};
  for_each_element<CHANNELS_LAST>(g.batch, g.channels / g.multiplier, g.length, s, [&](Position p, i64) {
    typename C::Sum sum = bias_of<C>(bias, g, p.channel);
    const auto add = [&](i64 at) {
      sum += carried_back<C>(y, w, tokens, {p.batch, p.channel, at}, tokens.id_at(p.batch, p.at));
    };
    const auto add_if_padding = [&](i64 at) {
      if ((at < 0 && at >= -g.left) || (at >= g.length && at < g.length + s.right)) add(at);
    };
    add(p.at);
    if constexpr (E::BOUNDARY == Boundary::REFLECT) add_if_padding(-p.at), add_if_padding(2 * (g.length - 1) - p.at);
    if constexpr (E::BOUNDARY == Boundary::CIRCULAR) add_if_padding(p.at - g.length), add_if_padding(p.at + g.length);
    if constexpr (E::BOUNDARY == Boundary::REPLICATE) {
      for (i64 at = -g.left; p.at == 0 && at < 0; at++) add(at);
      for (i64 at = g.length; p.at == g.length - 1 && at < g.length + s.right; at++) add(at);
    }
    x[p.batch * g.x_batch + p.channel * g.x_channel + p.at * g.x_step] = narrow<typename C::Element>(sum);
  });
}

// The states from y.
template <typename C, typename E>
__global__ void transposed_states(const typename C::Element* __restrict__ y, const typename C::Weight* __restrict__ w,
                                  const int* __restrict__ ids, const i64* __restrict__ starts,
                                  typename E::State* __restrict__ states, const __grid_constant__ Geometry g,
                                  const __grid_constant__ Surroundings s) {
  const Tokens<E> tokens{ids, starts, g};
  for_each_element<false>(s.states, g.channels / g.multiplier, g.left, s, [&](Position p, i64) {
    const Sequence sequence = tokens.of_state(p.batch);
    const auto sum =
        carried_back<C>(y, w, tokens, {sequence.batch, p.channel, sequence.start - g.left + p.at}, sequence.id);
    states[p.batch * s.state_batch + p.channel * s.state_channel + p.at * s.state_step] =
        convert<typename E::State>(sum);
  });
}

}  // namespace halotile
