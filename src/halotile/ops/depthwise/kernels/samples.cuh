// Which sample a tap meets, and which outputs a sample reaches: with any boundary, sequence ids and states.
//
// Ids and states come only with causal padding. A tap counts where its token has the id of the output's token, and
// that id is not negative. A state holds the `left` samples before its sequence's first token.
#pragma once
#include "ops/common/boundary.cuh"
#include "ops/common/complex.cuh"
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

// State is void where there are none.
template <Boundary BOUNDARY_, bool HAS_IDS_, typename State_>
struct Edges {
  static constexpr Boundary BOUNDARY = BOUNDARY_;
  static constexpr bool HAS_IDS = HAS_IDS_, HAS_STATES = !is_same<State_, void>;
  using State = select_t<HAS_STATES, State_, float>;
};

struct Surroundings {
  i64 right;  // The padding there.
  i64 states, state_batch, state_channel, state_step;
  i64 first_skipped, skipped;  // Positions of the result that a launch leaves alone.
};

// A sequence that has a state.
struct Sequence {
  i64 state, batch, start;
  int id;
};

// The sequences of a call. With `starts`, each id has its own state. Without, each row's first id has one.
template <typename E>
struct Tokens {
  const int* ids;
  const i64* starts;
  const Geometry& g;

  HT_INLINE int id_at(i64 batch, i64 at) const { return E::HAS_IDS ? ids[batch * g.ids_batch + at] : 0; }
  HT_INLINE bool is_token(i64 batch, i64 output) const { return id_at(batch, output) >= 0; }

  // Bad starts can't be refused without waiting for the GPU, so they are clamped.
  HT_INLINE Sequence of_state(i64 state) const {
    if (starts) return {state, 0, max(min(starts[state], g.length), 0ll), int(state)};
    return {state, state, 0, g.length ? id_at(state, 0) : -1};
  }
};

// One channel of one row of x, with all that lies round it.
template <typename C, typename E, typename G = NoGates<C>>
struct Samples {
  using Sum = typename C::Sum;
  const typename C::Element* row;
  const typename E::State* states;
  Tokens<E> tokens;
  const Surroundings& s;
  i64 batch;
  GatedRow<G> gates;

  HT_INLINE Samples(const typename C::Element* x, const typename E::State* all_states, Tokens<E> tokens,
                    const Surroundings& s, i64 batch, i64 channel, GatedRow<G> gates = {})
      : row(x + batch * tokens.g.x_batch + channel * tokens.g.x_channel),
        states(all_states + channel * s.state_channel),
        tokens(tokens),
        s(s),
        batch(batch),
        gates(gates) {}

  HT_INLINE Sum inside(i64 at) const { return gates.input(widen(row[at * tokens.g.x_step]), at); }

  // What the tap on position `at` meets, for one output.
  template <bool WITH_STATES = E::HAS_STATES>
  HT_INLINE Sum get(i64 at, i64 output) const {
    const Geometry& g = tokens.g;
    const int id = tokens.id_at(batch, output);
    if (id < 0) return 0;
    if (size_t(at) < size_t(g.length) && tokens.id_at(batch, at) == id) return inside(at);
    if constexpr (E::BOUNDARY != Boundary::ZEROS) return inside(repeated_position<E::BOUNDARY>(at, g.length));
    if constexpr (WITH_STATES) {
      if (tokens.starts && id >= s.states) return 0;
      const Sequence sequence = tokens.of_state(tokens.starts ? id : batch);
      const i64 slot = at - sequence.start + g.left;
      if (sequence.id == id && slot >= 0 && slot < g.left)
        return widen(states[sequence.state * s.state_batch + slot * s.state_step]);
    }
    return 0;
  }

  // An output before its activation.
  template <bool WITH_STATES = E::HAS_STATES>
  HT_INLINE Sum sum(const typename C::Weight* filter, Sum bias, i64 output) const {
    const Geometry& g = tokens.g;
    i64 at = output * g.stride - g.left;
#pragma unroll 4
    for (i64 tap = 0; tap < g.taps; tap++, at += g.dilation)
      bias += get<WITH_STATES>(at, output) * Sum(widen(filter[tap * g.w_tap]));
    return bias;
  }
};

// The sum of weight times `gradient(output)`, over the outputs of one id that have a tap of this filter on a position.
template <typename C, typename E, typename Gradient>
HT_INLINE typename C::Sum gathered(const Tokens<E>& tokens, i64 batch, int id, i64 position,
                                   const typename C::Weight* filter, Gradient gradient) {
  using Sum = typename C::Sum;
  const Geometry& g = tokens.g;
  Sum sum = 0;
  if (!E::HAS_IDS && g.stride == 1) {  // Every tap in a range lands on an output, so none needs a test.
    i64 last = position + g.left, first = max(last - g.out_length + g.dilation, 0ll);
    if (last < 0) return 0;
    pop(first, g.dilation), pop(last, g.dilation);
    i64 output = position + g.left - first * g.dilation;
    filter += first * g.w_tap;
#pragma unroll 4
    for (i64 tap = first; tap <= min(last, g.taps - 1); tap++, output -= g.dilation, filter += g.w_tap)
      sum += Sum(widen(*filter)) * gradient(output);
    return sum;
  }
  // With no dilation, every stride-th tap lands on an output. With one, each has to be tried.
  i64 phase = position + g.left;
  const i64 first_tap = g.dilation == 1 ? pop(phase, g.stride) : 0, taps_apart = g.dilation == 1 ? g.stride : 1;
  for (i64 tap = first_tap; tap < g.taps && id >= 0; tap += taps_apart, phase--) {
    i64 output = g.dilation == 1 ? phase : position + g.left - tap * g.dilation;
    if (output < 0) break;
    if (g.dilation > 1 && g.stride > 1 && pop(output, g.stride)) continue;
    if (output < g.out_length && tokens.id_at(batch, output) == id)
      sum += Sum(widen(filter[tap * g.w_tap])) * gradient(output);
  }
  return sum;
}

}  // namespace halotile
