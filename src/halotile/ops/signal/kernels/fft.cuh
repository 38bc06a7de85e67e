// The transform of one block's tile, 16 points a thread, by radix-16 passes in registers.
//
// The tile's index has `top` bits, and those from `low` up are transformed; the rest count independent columns.
// Passes work in place from the top bits down, so the spectrum comes out in digit-reversed order. The inverse
// takes it back from that order, and a convolution never needs another.
#pragma once
#include "ops/common/complex.cuh"
#include "ops/common/indexing.cuh"

namespace halotile {

constexpr int POINTS = 16;
template <typename R> using Points = Complex<R>[POINTS];

// exp(-2 pi i turns)
HT_INLINE Complex<float> rotation(float turns) {
  Complex<float> w;
  return sincospif(-2 * turns, &w.im, &w.re), w;
}
HT_INLINE Complex<double> rotation(double turns) {
  Complex<double> w;
  return sincospi(-2 * turns, &w.im, &w.re), w;
}

template <typename R> HT_INLINE R over_power_of_two(int value, int bits) { return R(value) * R(__int_as_float((127 - bits) << 23)); }

// A value times exp(-2 pi i k / 16), for a constant k below 8.
template <typename R> HT_INLINE Complex<R> by_sixteenths(Complex<R> a, int k) {
  constexpr R COS = 0.92387953251128675613, SIN = 0.38268343236508977173, ROOT = 0.70710678118654752440;
  if (k >= 4) a = {a.im, -a.re};
  if (k % 4 == 2) return {(a.re + a.im) * ROOT, (a.im - a.re) * ROOT};
  return k % 4 == 0 ? a : a * (k % 4 == 1 ? Complex<R>{COS, -SIN} : Complex<R>{SIN, -COS});
}

// Transforms each group of 2^BITS consecutive points. Exchanging the two parts before and after inverts it.
template <int BITS, bool INVERSE, typename R> HT_INLINE void butterflies(Points<R>& v) {
  Points<R> w;
#pragma unroll
  for (int i = 0; i < POINTS; i++) w[i] = INVERSE ? Complex<R>{v[i].im, v[i].re} : v[i];
#pragma unroll
  for (int bit = BITS - 1; bit >= 0; bit--) {
#pragma unroll
    for (int i = 0; i < POINTS; i++) {
      if (i >> bit & 1) continue;
      const Complex<R> a = w[i], b = w[i | 1 << bit];
      w[i] = a + b, w[i | 1 << bit] = by_sixteenths(a - b, i % (1 << bit) * (8 >> bit));
    }
  }
#pragma unroll
  for (int i = 0; i < POINTS; i++) {
    const int reversed = (i & 1) << 3 | (i & 2) << 1 | (i & 4) >> 1 | (i & 8) >> 3;
    const Complex<R> value = w[i >> BITS << BITS | reversed >> (4 - BITS)];
    v[i] = INVERSE ? Complex<R>{value.im, value.re} : value;
  }
}

// v[k] *= first * step^k. Powers are built as products of at most three factors, to keep their error small.
template <bool HAS_FIRST, typename R> HT_INLINE void twiddle(Points<R>& v, Complex<R> step, Complex<R> first = {}) {
  const Complex<R> step2 = step * step, step4 = step2 * step2, step8 = step4 * step4;
  const Complex<R> fine[4] = {{}, step, step2, step2 * step}, coarse[4] = {{}, step4, step8, step8 * step4};
#pragma unroll
  for (int high = 0; high < 4; high++) {
    const Complex<R> base = !HAS_FIRST ? coarse[high] : high ? first * coarse[high] : first;
#pragma unroll
    for (int low = 0; low < 4; low++) {
      if (HAS_FIRST || high) v[4 * high + low] = v[4 * high + low] * (low ? base * fine[low] : base);
      else if (low) v[low] = v[low] * fine[low];
    }
  }
}

// Its shared memory is 8.5 bytes a point. Sizes that are constants fold away.
template <typename R> struct Tile {
  void* shared;
  int top, low;

  // The point that this thread holds as v[k], when it holds the four bits from `shift` up.
  static HT_INLINE int point(int shift, int k) {
    const int t = threadIdx.x;
    return (t >> shift << (shift + 4)) + (k << shift) + t % (1 << shift);
  }

  HT_INLINE int last_bits() const { return (top - low - 1) % 4 + 1; }

  // After `forward`, v[k] is this frequency of column point(low, 0) % 2^low.
  HT_INLINE int frequency(int k) const {
    const int position = point(low, k) >> low, whole = top - low - last_bits(), digits = position >> last_bits();
    return (position % (1 << last_bits()) << whole) + (whole == 8 ? digits / 16 + digits % 16 * 16 : digits);
  }

  // Takes point(top - 4, k) in v[k].
  HT_INLINE void forward(Points<R>& v) const {
#pragma unroll
    for (int pass = 1; pass <= 3; pass++) {
      const int shift = top - 4 * pass;
      if (shift <= low) break;
      butterflies<4, false>(v);
      twiddle<false>(v, rotation(turns(shift)));
      exchange(v, shift, max(shift - 4, low));
    }
    last_pass<false>(v);
  }

  // Leaves the points 2^(top - low) times too large.
  HT_INLINE void inverse(Points<R>& v) const {
    last_pass<true>(v);
#pragma unroll
    for (int pass = 3; pass >= 1; pass--) {
      const int shift = top - 4 * pass;
      if (shift <= low) continue;
      exchange(v, max(shift - 4, low), shift);
      twiddle<false>(v, conjugate(rotation(turns(shift))));
      butterflies<4, true>(v);
    }
  }

 private:
  HT_INLINE R turns(int shift) const { return over_power_of_two<R>(threadIdx.x % (1 << shift) >> low, shift + 4 - low); }

  template <bool INVERSE> HT_INLINE void last_pass(Points<R>& v) const {
    if (last_bits() == 4) butterflies<4, INVERSE>(v);
    else if (last_bits() == 3) butterflies<3, INVERSE>(v);
    else if (last_bits() == 2) butterflies<2, INVERSE>(v);
    else butterflies<1, INVERSE>(v);
  }

  // One gap in 16 keeps every pass free of bank conflicts.
  static HT_INLINE int place(int shift, int k) { return point(shift, 0) + point(shift, 0) / 16 + (k << shift) + (k << shift) / 16; }

  // A thread writes only where it read last, so no barrier is needed before the writes. A warp holds the same
  // 512 points under every shift up to 5.
  HT_INLINE void exchange(Points<R>& v, int from, int to) const {
    const auto wait = [&] { max(from, to) <= 5 ? __syncwarp() : __syncthreads(); };
    const auto move = [&](auto* cells, auto part) {
#pragma unroll
      for (int k = 0; k < POINTS; k++) cells[place(from, k)] = part(k);
      wait();
#pragma unroll
      for (int k = 0; k < POINTS; k++) part(k) = cells[place(to, k)];
    };
    if constexpr (sizeof(R) == 4) {
      move(static_cast<Complex<R>*>(shared), [&](int k) -> Complex<R>& { return v[k]; });
    } else {
      move(static_cast<R*>(shared), [&](int k) -> R& { return v[k].re; });
      wait();
      move(static_cast<R*>(shared), [&](int k) -> R& { return v[k].im; });
    }
  }
};

// Real data rides two segments to a transform, one in each part: the filter is real, so they never mix.
template <typename Sum> constexpr int PARTS = is_complex<Sum> ? 1 : 2;

template <typename Sum, typename R> HT_INLINE Sum& part_of(Complex<R>& point, int part) {
  if constexpr (is_complex<Sum>) return point;
  else return part ? point.im : point.re;
}

// One instruction for each number, where a test of each takes two.
template <typename R> HT_INLINE bool all_finite(const Points<R>& v) {
  Complex<R> zero{};
#pragma unroll
  for (int k = 0; k < POINTS; k++) zero = {fma(v[k].re, R(0), zero.re), fma(v[k].im, R(0), zero.im)};
  return zero.re + zero.im == 0;
}

}  // namespace halotile
