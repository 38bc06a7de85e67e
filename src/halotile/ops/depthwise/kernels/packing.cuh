// The sequences of a prefill, and their states. A state holds the `left` gated inputs before a token, oldest first.
//
// A head is a sequence's first `left` outputs: those that reach its state. The same thread or block reads a state,
// works the head out and writes the new state, so the two may be one slot of a pool.
#pragma once
#include "ops/depthwise/kernels/lanes.cuh"

namespace halotile::serving {

struct Packing {
  i64 count, slots;  // The sequences, and the states that they choose among.
  i64 resumes;       // Whether they read their states, where there are no flags.
  i64 starts_step, slots_step, flags_step;
  Steps source, target;
};

template <typename Start_, typename Slot_, typename Flag_, typename Source_, typename Target_>
struct PackingTypes {
  using Start = Start_;
  using Slot = Slot_;
  using Flag = Flag_;
  using Source = Source_;
  using Target = Target_;
};

template <typename Position>
struct Sequence {
  Position row, start, end;
  i64 slot;
  bool is_live, resumes;
};

// Without `starts` each row is a sequence, and without `slots` each sequence has the state of its own number.
template <typename P, typename Position>
struct Sequences {
  const typename P::Start* starts;
  const typename P::Slot* slots;
  const typename P::Flag* flags;
  const Packing& packing;
  Position length;

  // Bad starts can't be refused without waiting for the GPU, so they are clamped.
  HT_INLINE Position start_of(Position n) const {
    const auto start = *nth(starts, n, packing.starts_step);
    return start < 0 ? 0 : start > length ? length : Position(start);
  }

  HT_INLINE Sequence<Position> operator[](Position n) const {
    const Position start = starts ? start_of(n) : 0, end = starts ? max(start_of(n + 1), start) : length;
    const i64 slot = slots ? i64(*nth(slots, n, packing.slots_step)) : i64(n);
    const bool resumes = flags ? *nth(flags, n, packing.flags_step) != 0 : packing.resumes != 0;
    return {starts ? 0 : n, start, end, slot, size_t(slot) < size_t(packing.slots), resumes};
  }

  // With `starts`, the sequences are followed by two that are not live: the tokens before the first and after the last.
  HT_INLINE Sequence<Position> stretch(Position n) const {
    if (n < packing.count) return (*this)[n];
    const bool is_before = n == packing.count;
    const Position edge = start_of(is_before ? 0 : packing.count);
    return {0, is_before ? 0 : edge, is_before ? edge : length, -1, false, false};
  }
};

// `source` and `target` may be one pool, and either may be null.
#define HT_PREFILL_PARAMETERS                                                                                   \
  const typename C::Element *__restrict__ x, const typename C::Weight *__restrict__ w,                          \
      const typename C::Bias *__restrict__ bias, const typename G::Input *__restrict__ input_gate,              \
      const typename G::Output *__restrict__ output_gate, const typename G::Residual *__restrict__ residual,    \
      const typename P::Start *__restrict__ starts, const typename P::Slot *__restrict__ slots,                 \
      const typename P::Flag *__restrict__ flags, const typename P::Source *source, typename P::Target *target, \
      typename C::Element *__restrict__ y, const __grid_constant__ Geometry g,                                  \
      const __grid_constant__ GateSteps gate_steps, const __grid_constant__ Packing packing

}  // namespace halotile::serving
