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

  // The row's tokens lie at offsets [from, to) from `first`.
  HT_INLINE void load(const int* first, int from, int to) {
#pragma unroll
    for (int i = 0; i < N; i++) at[i] = i >= from && i < to ? first[i] : -1;
  }

  HT_INLINE void load(const int* ids, const Geometry& g, i64 batch, i64 first) {
    load(ids + batch * g.ids_batch + first, clamp_to(-first, 0, N), clamp_to(g.length - first, 0, N));
  }

  // Where each lane has its own window, a load for each id would swamp L1. In aligned rows, a window starts
  // USUAL_SHIFT past a vector's boundary.
  template <int USUAL_SHIFT> HT_INLINE void load_wide(const int* first, int from, int to) {
    constexpr int USUAL = round_up(N + USUAL_SHIFT, 4), MOST = round_up(N + 3, 4);
    const int shift = phase_of(first);
    const float* const aligned = reinterpret_cast<const float*>(first - shift);
    if (shift == USUAL_SHIFT && from <= -shift && to >= USUAL - shift) {
      const auto words = Pack<float, USUAL>::load(aligned);
#pragma unroll
      for (int i = 0; i < N; i++) at[i] = words.word[USUAL_SHIFT + i];
    } else if (from <= -shift && to >= MOST - shift) {
      auto words = Pack<float, MOST>::load(aligned);
      words.drop_front(shift);
#pragma unroll
      for (int i = 0; i < N; i++) at[i] = words.word[i];
    } else {
      load(first, from, to);
    }
  }

  HT_INLINE bool is_token(int last) const { return at[last] >= 0; }
  HT_INLINE bool joins(int input, int last) const { return at[input] == at[last] && is_token(last); }
};

template <int N> struct IdWindow<N, false> {
  template <typename... Any> HT_INLINE void load(Any...) {}
  template <int USUAL_SHIFT> HT_INLINE void load_wide(const int*, int, int) {}
  HT_INLINE bool is_token(int) const { return true; }
  HT_INLINE bool joins(int, int) const { return true; }
};

}  // namespace halotile
