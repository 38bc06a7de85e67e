// Exact sums of integers that are too large for one float64 transform. An input is then split into a high and a low
// digit, and each pass adds the correlation of one digit of x with one of h to y. See passes_needed.
#pragma once
#include "ops/signal/kernels/correlation.cuh"
#include "ops/signal/kernels/fft.cuh"

namespace halotile {

struct Digit {
  int bits;  // Of the low digit, or 0 if the input is not split.
  bool is_high;

  HT_INLINE int shift() const { return is_high ? bits : 0; }

  template <typename R>
  HT_INLINE void take(Points<R>& v) const {
    if (!bits) return;
    const R base = 1ll << bits, inverse = over_power_of_two<R>(1, bits);
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      const Complex<R> high{rint(v[k].re * inverse), rint(v[k].im * inverse)};
      v[k] = is_high ? high : v[k] - high * base;
    }
  }
};

// For floats all of this folds away.
template <typename C>
struct Digits {
  Digit of_x{}, of_h{};
  bool is_later_pass = false;

  HT_INLINE Digits(const char* scratch, const Lags& g) {
    if constexpr (is_integer<typename C::Y>) {
      if (!g.exact_limit) return;
      const Range& range = range_of(scratch, g);
      const int passes = range.passes_needed(g.exact_limit);
      if (passes > 1) of_x = {range.low_bits(0), g.this_pass % 2 == 1};
      if (passes > 2) of_h = {range.low_bits(1), g.this_pass / 2 == 1};
      is_later_pass = g.this_pass > 0;
    }
  }

  HT_INLINE void put(typename C::Y& out, typename C::Sum sum, bool adds = false) const {
    if constexpr (is_integer<typename C::Y>) {
      using Wrapping = unsigned long long;
      out = (adds || is_later_pass ? Wrapping(out) : 0) + (Wrapping(llrint(sum)) << (of_x.shift() + of_h.shift()));
    } else {
      out = convert<typename C::Y>(sum);
    }
  }
};

}  // namespace halotile
