// Sequence ids, which come only with causal padding. A tap counts where its token has the id of the last tap's
// token, and that id is not negative.
//
// The ids themselves are compared. Bit masks would be smaller, but ptxas 13.0 mixes up the predicates that it
// unpacks from two of them.
#pragma once
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

// The ids of N consecutive tokens. Outside the row they are -1.
template <int N, bool GIVEN = true> struct IdWindow {
  int at[N];

  // WIDE is for neighbouring threads with different windows, where a load for each id would swamp L1.
  template <bool WIDE> HT_INLINE void load(const int* ids, const Geometry& g, i64 batch, i64 first) {
    constexpr int WORDS = round_up(N + 3, 4);
    ids += batch * g.ids_batch + first;
    const int shift = WIDE ? phase_of(ids) : 0, from = clamp_to(-first, -4, N), to = clamp_to(g.length - first, 0, WORDS);
    if (WIDE && from <= -shift && to >= WORDS - shift) {
      auto words = Pack<float, WORDS>::load(reinterpret_cast<const float*>(ids - shift));
      words.drop_front(shift);
#pragma unroll
      for (int i = 0; i < N; i++) at[i] = words.word[i];
    } else {
#pragma unroll
      for (int i = 0; i < N; i++) at[i] = i >= from && i < to ? ids[i] : -1;
    }
  }

  HT_INLINE bool is_token(int last) const { return at[last] >= 0; }
  HT_INLINE bool joins(int input, int last) const { return at[input] == at[last] && is_token(last); }
};

template <int N> struct IdWindow<N, false> {
  template <bool WIDE, typename... Any> HT_INLINE void load(Any...) {}
  HT_INLINE bool is_token(int) const { return true; }
  HT_INLINE bool joins(int, int) const { return true; }
};

// The same rule for any two positions of a row. With no ids, every tap counts.
struct Sequences {
  const int* ids;
  i64 length;

  HT_INLINE Sequences(const int* all, const Geometry& g, i64 batch) : ids(all ? all + batch * g.ids_batch : nullptr), length(g.length) {}
  HT_INLINE bool joins(i64 input, i64 last) const { return !ids || (input >= 0 && last < length && ids[last] >= 0 && ids[input] == ids[last]); }
};

}  // namespace halotile
