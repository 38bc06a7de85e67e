// NaNs and infinities. One would spread over a whole transform, so the FFT kernels leave them out, mark where
// they were, and give the outputs that they reach a value of their own.
#pragma once
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

// A bit for each position, under levels that have a bit for each word below, so that a search takes few steps.
template <int LEVELS, typename Index> struct Marks {
  unsigned* bits;
  Index words;  // Of the lowest level. Each of the others has room for words / 32 + 1.

  HT_INLINE unsigned* level(int l) const { return bits + (l ? words + (l - 1) * (words / 32 + 1) : 0); }

  HT_INLINE void set(Index at) const {
    for (int l = 0; l < LEVELS && !atomicOr(level(l) + at / 32, 1u << at % 32); l++) at /= 32;
  }

  // The first marked position from `at` on, or `end` if there is none before that.
  HT_INLINE Index next(Index at, Index end) const {
    for (int l = 0; at << 5 * l < end;) {
      if (const unsigned word = level(l)[at >> 5] >> (at & 31)) {
        at += __ffs(word) - 1;
        if (l == 0) return min(at, end);
        at <<= 5, l--;
      } else if (l + 1 < LEVELS) {
        at = (at >> 5) + 1, l++;
      } else {
        at = (at | 31) + 1;
      }
    }
    return end;
  }
};

constexpr int MAX_INFINITIES = 256;  // A window with more gives NaN, so that no data makes the work quadratic.

// Adds the terms at the taps that `next(from, to)` finds. Finite terms could not change such a sum.
template <typename C, typename Next> HT_INLINE void add_marked_terms(typename C::Sum& sum, const Row<C>& row, i64 lag, Next next) {
  const i64 end = row.end_tap(lag);
  int seen = 0;
  for (i64 n = row.first_tap(lag); n < end && !is_nan(sum) && (n = next(n, end)) < end; n++) {
    sum += ++seen > MAX_INFINITIES ? not_a_number<typename C::Sum>() : row.x.at(lag + n) * row.h.at(n);
  }
}

}  // namespace halotile
