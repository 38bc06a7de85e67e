// NaNs and infinities. One would spread over a whole transform, so the FFT kernels leave them out, mark where
// they were, and give the outputs that they reach a value of their own.
#pragma once
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

// A bit for each position, under levels that have a bit for each word below, so that a search takes few steps.
struct Marks {
  static constexpr int LEVELS = 4;
  unsigned* bits;
  i64 words;  // Of the lowest level. Each of the others has room for words / 32 + 1.

  HT_INLINE unsigned* level(int l) const { return bits + (l ? words + (l - 1) * (words / 32 + 1) : 0); }

  // The upper levels must have been cleared.
  HT_INLINE void set_word(i64 at, unsigned word) const {
    bits[at] = word;
    if (!word) return;
    for (int l = 1; l < LEVELS && !atomicOr(level(l) + at / 32, 1u << at % 32); l++) at /= 32;
  }

  // The first marked position from `at` on, or `end` if there is none before that.
  HT_INLINE i64 next(i64 at, i64 end) const {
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

template <typename T>
HT_INLINE bool has_nan(T value) {
  if constexpr (is_complex<T>) return is_nan(value.re) || is_nan(value.im);
  return is_nan(value);
}

constexpr int MAX_INFINITIES = 256;  // A window with more gives NaN, so that no data makes the work quadratic.

// The sum of the terms that hold a marked value. Finite terms could not change it.
template <typename Sum>
struct MarkedSum {
  Sum value;
  int terms;

  HT_INLINE bool is_settled() const { return is_nan(value); }
  HT_INLINE void add(Sum term) { value += ++terms > MAX_INFINITIES ? not_a_number<Sum>() : term; }
};

}  // namespace halotile
