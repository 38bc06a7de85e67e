// What every filter kernel shares. With i, k and left having an entry for each axis, each computes
//
//   y[i] = (the sum over taps k of h[k] * x[i + k - left]) / divisor
//
// A batch axis is one with a single tap. problem.py has the rules for the padding and for the order of the terms.
#pragma once
#include "ops/common/boundary.cuh"
#include "ops/common/complex.cuh"
#include "ops/common/indexing.cuh"

namespace halotile {

constexpr int HOST_TAP_WORDS = 144;  // Of 8 bytes.
constexpr double EPSILON = 0x1p-52;

template <typename X_, typename H_, typename Y_, typename Sum_, int AXES_>
struct FilterTypes {
  using X = X_;
  using H = H_;
  using Y = Y_;
  using Sum = Sum_;
  using Tap = select_t<is_complex<H>, Sum, real_t<Sum>>;
  static constexpr int AXES = AXES_;
  static constexpr bool TRUNCATES = is_integer<Y> && !is_integer<Sum>;
};

// Steps count elements. `h` is between taps, and `filter` between the filters of neighbouring outputs.
struct FilterAxis {
  i64 length, outputs, taps, left;
  i64 x, y, h, filter;
  int boundary;

  // Where tap k of output i finds its sample, or -1 where the padding repeats none.
  HT_INLINE i64 position(i64 i, i64 k) const { return extended_position(i + k - left, length, Boundary(boundary)); }
  HT_INLINE bool drops_padding() const { return Boundary(boundary) == Boundary::ZEROS; }
};

// The conjugate of x is had by conjugating both the taps and the result.
template <int AXES>
struct Filtering {
  unsigned long long host_taps[HOST_TAP_WORDS];  // Where h is null.
  unsigned long long fill[2];                    // The bits of a sum.
  double divisor, reciprocal;
  int conjugates_taps, conjugates_result, skips_zero_taps, pairs_taps;
  FilterAxis axis[AXES];  // By y's memory order, fastest first.
};

#define HT_FILTER_PARAMETERS                                                                  \
  const typename F::X *__restrict__ x, const typename F::H *__restrict__ h, typename F::Y *y, \
      const __grid_constant__ Filtering<F::AXES> g

template <typename F>
HT_INLINE const typename F::H* taps_of(const typename F::H* h, const Filtering<F::AXES>& g) {
  return h ? h : reinterpret_cast<const typename F::H*>(g.host_taps);
}

template <typename F>
HT_INLINE typename F::Tap read_tap(const typename F::H* at, const Filtering<F::AXES>& g) {
  return conjugate(convert<typename F::Tap>(*at), g.conjugates_taps);
}

template <typename F>
HT_INLINE typename F::Sum fill_of(const Filtering<F::AXES>& g) {
  typename F::Sum fill;
  memcpy(&fill, g.fill, sizeof(fill));
  return fill;
}

template <typename T>
HT_INLINE bool is_zero(T value) {
  if constexpr (is_complex<T>) {
    return value.re == 0 && value.im == 0;
  } else {
    return value == 0;
  }
}

// SciPy also skips tiny taps. That is a fault, but one that a truncated result must share.
template <typename F>
HT_INLINE bool is_skipped(typename F::Tap tap, const Filtering<F::AXES>& g) {
  if constexpr (F::TRUNCATES) {
    return g.skips_zero_taps && fabs(tap) <= EPSILON;
  } else {
    return g.skips_zero_taps && is_zero(tap);
  }
}

// As x86 casts, which is what SciPy's integer images get: toward zero, then wrapping from 32 or 64 bits.
template <typename Y, typename Sum>
HT_INLINE Y truncated(Sum value) {
  if constexpr (is_same<Y, bool>) {
    return truncated<unsigned char>(value) != 0;
  } else if constexpr (sizeof(Y) < 4 || is_same<Y, int>) {
    return Y(fabs(value) < Sum(0x1p31) ? int(value) : int(1u << 31));
  } else {
    if (is_same<Y, unsigned long long> && value >= 0x1p63) return Y(value);
    return Y(fabs(value) < 0x1p63 ? i64(value) : i64(1ull << 63));
  }
}

// By the reciprocal, and one correction that makes the quotient right to the last bit.
template <typename Sum, int AXES>
HT_INLINE Sum divided(Sum sum, const Filtering<AXES>& g) {
  if constexpr (is_complex<Sum>) {
    return {divided(sum.re, g), divided(sum.im, g)};
  } else if constexpr (is_integer<Sum>) {
    return sum;
  } else {
    const Sum reciprocal = g.reciprocal, rough = sum * reciprocal;
    return is_finite(rough) ? fma(fma(-rough, Sum(g.divisor), sum), reciprocal, rough) : rough;
  }
}

// From a sum that has been divided.
template <typename F>
HT_INLINE typename F::Y result_of(typename F::Sum sum, const Filtering<F::AXES>& g) {
  if constexpr (F::TRUNCATES) {
    return truncated<typename F::Y>(sum);
  } else {
    return convert<typename F::Y>(conjugate(sum, g.conjugates_result));
  }
}

template <typename F>
HT_INLINE typename F::Y finished(typename F::Sum sum, const Filtering<F::AXES>& g) {
  return result_of<F>(g.divisor == 1 ? sum : divided(sum, g), g);
}

// A result that is truncated must have SciPy's very bits, and SciPy rounds each product.
template <typename F>
HT_INLINE void add_term(typename F::Sum& sum, typename F::Sum sample, typename F::Tap tap) {
  if constexpr (F::TRUNCATES && is_same<typename F::Sum, double>) {
    sum = __dadd_rn(sum, __dmul_rn(sample, tap));
  } else {
    sum += sample * tap;
  }
}

// 1 for a symmetric filter, -1 for an antisymmetric one and 0 for any other, as SciPy judges. For a whole warp.
template <typename Index, typename TapAt>
HT_INLINE int symmetry_of(Index taps, TapAt tap_at) {
  bool is_even = taps % 2, is_odd = taps % 2;
#pragma unroll 1
  for (Index k = threadIdx.x % WARP; k < taps / 2; k += WARP) {
    const double before = tap_at(k), after = tap_at(taps - 1 - k);
    is_even &= !(fabs(after - before) > EPSILON), is_odd &= !(fabs(after + before) > EPSILON);
  }
  return __all_sync(ALL_LANES, is_even) ? 1 : __all_sync(ALL_LANES, is_odd) ? -1 : 0;
}

}  // namespace halotile
