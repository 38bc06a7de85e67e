// The arithmetic of fft.cuh: rotations, and transforms of the 16 points that one thread holds in registers.
#pragma once
#include "ops/common/complex.cuh"

namespace halotile {

constexpr int POINTS = 16;
template <typename R>
using Points = Complex<R>[POINTS];

// exp(-2 pi i turns)
HT_INLINE Complex<float> rotation(float turns) {
  Complex<float> w;
  sincospif(-2 * turns, &w.im, &w.re);
  return w;
}
HT_INLINE Complex<double> rotation(double turns) {
  Complex<double> w;
  sincospi(-2 * turns, &w.im, &w.re);
  return w;
}

// The same for at most a sixteenth of a turn, where a few terms of the series are enough.
template <typename R>
HT_INLINE Complex<R> small_rotation(R turns) {
  constexpr int TERMS = sizeof(R) == 4 ? 3 : 6;
  const R angle = turns * R(-6.28318530717958647693), square = angle * angle;
  R cosine = 0, sine = 0;
#pragma unroll
  for (int n = TERMS; n >= 1; n--) {
    double coefficient = n % 2 ? -1 : 1;
#pragma unroll
    for (int factor = 2; factor <= 2 * n; factor++) coefficient /= factor;
    cosine = n == TERMS ? R(coefficient) : fma(cosine, square, R(coefficient));
    sine = n == TERMS ? R(coefficient / (2 * n + 1)) : fma(sine, square, R(coefficient / (2 * n + 1)));
  }
  return {fma(cosine, square, R(1)), fma(sine * square, angle, angle)};
}

template <typename R>
HT_INLINE R over_power_of_two(int value, int bits) {
  return R(value) * R(__int_as_float((127 - bits) << 23));
}

// A value times exp(-2 pi i k / 16), for a constant k below 8.
template <typename R>
HT_INLINE Complex<R> by_sixteenths(Complex<R> a, int k) {
  constexpr R COS = 0.92387953251128675613, SIN = 0.38268343236508977173, ROOT = 0.70710678118654752440;
  if (k >= 4) a = {a.im, -a.re};
  if (k % 4 == 2) return {(a.re + a.im) * ROOT, (a.im - a.re) * ROOT};
  return k % 4 == 0 ? a : a * (k % 4 == 1 ? Complex<R>{COS, -SIN} : Complex<R>{SIN, -COS});
}

// The square of a rotation. This form keeps its modulus from drifting.
template <typename R>
HT_INLINE Complex<R> doubled(Complex<R> w) {
  return {fma(-2 * w.im, w.im, R(1)), 2 * w.im * w.re};
}

HT_INLINE constexpr int reversed_bits(int value, int bits) {
  return ((value & 1) << 3 | (value & 2) << 1 | (value & 4) >> 1 | (value & 8) >> 3) >> (4 - bits);
}

// Transforms the 2^BITS points from v[first] on, and if TWIDDLED, point n times w^n. Each butterfly is a + r b and
// a - r b = 2 a - (a + r b), which is six multiply-adds with the twiddles included.
// Exchanging the two parts before and after inverts it, and conjugates w.
template <int BITS, bool INVERSE, bool TWIDDLED, typename R>
HT_INLINE void butterflies(Points<R>& v, int first, Complex<R> w = {1, 0}) {
  const auto swapped = [](Complex<R> z) { return INVERSE ? Complex<R>{z.im, z.re} : z; };
  Complex<R> z[1 << BITS], powers[BITS] = {w};
#pragma unroll
  for (int bit = 1; bit < BITS; bit++) powers[bit] = doubled(powers[bit - 1]);
#pragma unroll
  for (int i = 0; i < 1 << BITS; i++) z[i] = swapped(v[first + i]);
#pragma unroll
  for (int stage = 0; stage < BITS; stage++) {
    const int bit = BITS - 1 - stage;
#pragma unroll
    for (int i = 0; i < 1 << BITS; i++) {
      if (i >> bit & 1) continue;
      const int sixteenths = reversed_bits(i >> (bit + 1), stage) * (8 >> stage);
      Complex<R>& a = z[i];
      Complex<R>& b = z[i | 1 << bit];
      if (!TWIDDLED && sixteenths % 4 == 0) {
        const Complex<R> turned = by_sixteenths(b, sixteenths);
        b = a - turned, a = a + turned;
      } else {
        // Roots a quarter turn apart share their products.
        const Complex<R> r = by_sixteenths(by_sixteenths(powers[bit], sixteenths % 4), sixteenths / 4 * 4);
        const Complex<R> sum{fma(r.re, b.re, fma(-r.im, b.im, a.re)), fma(r.re, b.im, fma(r.im, b.re, a.im))};
        b = {fma(R(2), a.re, -sum.re), fma(R(2), a.im, -sum.im)}, a = sum;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 1 << BITS; i++) v[first + i] = swapped(z[reversed_bits(i, BITS)]);
}

// v[k] *= first * step^k. Powers are built as products of at most three factors, to keep their error small.
template <typename R>
HT_INLINE void twiddle(Points<R>& v, Complex<R> step, Complex<R> first) {
  const Complex<R> step2 = doubled(step), step4 = doubled(step2), step8 = doubled(step4);
  const Complex<R> fine[4] = {{}, step, step2, step2 * step}, coarse[4] = {{}, step4, step8, step8 * step4};
#pragma unroll
  for (int high = 0; high < 4; high++) {
    const Complex<R> base = high ? first * coarse[high] : first;
#pragma unroll
    for (int low = 0; low < 4; low++) v[4 * high + low] = v[4 * high + low] * (low ? base * fine[low] : base);
  }
}

}  // namespace halotile
