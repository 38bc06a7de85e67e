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
      Complex<R>&a = z[i], &b = z[i | 1 << bit];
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

// One gap in 16 keeps every pass free of bank conflicts.
HT_INLINE unsigned with_gaps(unsigned index) { return index + index / 16; }

// Its shared memory is 8.5 bytes a point. Sizes that are constants fold away.
template <typename R>
struct Tile {
  void* shared;
  int top, low;

  // The point that this thread holds as v[k], when it holds the four bits from `shift` up.
  static HT_INLINE int point(int shift, int k) {
    const unsigned t = threadIdx.x;
    return (t >> shift << (shift + 4)) + (k << shift) + (t & (1 << shift) - 1);
  }

  HT_INLINE int last_bits() const { return (top - low - 1) % 4 + 1; }

  // After `forward`, v[k] is this frequency of column point(low, 0) % 2^low.
  HT_INLINE int frequency(int k) const {
    const int bits = last_bits(), whole = top - low - bits;
    const int first = reversed_digits(point(low, 0) >> (low + bits), whole);
    return first + over_bits(k, [&](int bit) { return 1 << (bit < bits ? whole + bit : whole - 4 + bit - bits); });
  }

  // Takes point(top - 4, k) in v[k]. A pass's twiddles follow from the digits of the frequency that are known by then.
  HT_INLINE void forward(Points<R>& v) const {
    butterflies<4, false, false>(v, 0);
#pragma unroll
    for (int done = 4; done <= 12; done += 4) {
      const int shift = top - done - 4;
      if (shift + 4 <= low) break;
      exchange(v, shift + 4, max(shift, low));
      if (shift < low) break;
      const int known = reversed_digits(threadIdx.x >> shift, done);
      butterflies<4, false, true>(v, 0, small_rotation(over_power_of_two<R>(known, done + 4)));
    }
    if (last_bits() == 3)
      finish_forward<3>(v);
    else if (last_bits() == 2)
      finish_forward<2>(v);
    else if (last_bits() == 1)
      finish_forward<1>(v);
  }

  // Leaves the points 2^(top - low) times too large. A pass's twiddles follow from the known bits of the position.
  HT_INLINE void inverse(Points<R>& v) const {
    if (last_bits() == 4)
      start_inverse<4>(v);
    else if (last_bits() == 3)
      start_inverse<3>(v);
    else if (last_bits() == 2)
      start_inverse<2>(v);
    else
      start_inverse<1>(v);
#pragma unroll
    for (int pass = 3; pass >= 1; pass--) {
      const int shift = top - 4 * pass;
      if (shift <= low) continue;
      exchange(v, max(shift - 4, low), shift);
      const int known = threadIdx.x % (1 << shift) >> low;
      butterflies<4, true, true>(v, 0, small_rotation(over_power_of_two<R>(known, shift + 4 - low)));
    }
  }

 private:
  // The sum of the weights of a constant's bits. With sizes that are not constants, all 16 sums then cost one addition
  // each.
  template <typename Weight>
  static HT_INLINE int over_bits(int k, Weight weight) {
    return (k & 8 ? weight(3) : 0) + (k & 4 ? weight(2) : 0) + (k & 2 ? weight(1) : 0) + (k & 1 ? weight(0) : 0);
  }

  // Of a number with up to three hexadecimal digits, and so many bits.
  static HT_INLINE int reversed_digits(unsigned value, int bits) {
    return bits <= 4   ? value
           : bits == 8 ? value / 16 + value % 16 * 16
                       : value / 256 + (value & 0xf0) + value % 16 * 256;
  }

  // With fewer than four bits left, a thread has several small transforms. Their frequencies differ in the last digit.
  template <int BITS>
  HT_INLINE void finish_forward(Points<R>& v) const {
    constexpr Complex<R> APART[] = {{R(0.98078528040323044913), R(-0.19509032201612826785)},   // A 32nd of a turn,
                                    {R(0.99518472667219688624), R(-0.09801714032956060199)},   // a 64th,
                                    {R(0.99879545620517239271), R(-0.04906767432741801425)}};  // and a 128th.
    constexpr int GROUPS = POINTS >> BITS;
    Complex<R> w[GROUPS] = {rotation(over_power_of_two<R>(frequency(0), top - low))};
    w[1] = w[0] * APART[BITS - 1];
#pragma unroll
    for (int i = 2; i < GROUPS; i++) w[i] = BITS == 1 ? by_sixteenths(w[i % 2], i / 2) : w[i % 2] * APART[0];
#pragma unroll
    for (int i = 0; i < GROUPS; i++) butterflies<BITS, false, true>(v, i << BITS, w[i]);
  }

  template <int BITS>
  static HT_INLINE void start_inverse(Points<R>& v) {
#pragma unroll
    for (int first = 0; first < POINTS; first += 1 << BITS) butterflies<BITS, true, false>(v, first);
  }

  static HT_INLINE int place(int shift, int k) {
    return with_gaps(point(shift, 0)) + over_bits(k, [&](int bit) { return with_gaps(1 << (shift + bit)); });
  }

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
template <typename Sum>
constexpr int PARTS = is_complex<Sum> ? 1 : 2;

template <typename Sum, typename R>
HT_INLINE Sum& part_of(Complex<R>& point, int part) {
  if constexpr (is_complex<Sum>)
    return point;
  else
    return part ? point.im : point.re;
}

// A pointer into global memory that the compiler must take as it is. Otherwise it moves the arithmetic that made it
// into each predicated access.
template <typename T>
HT_INLINE T* settled(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// One instruction for each number, where a test of each takes two.
template <typename R>
HT_INLINE bool all_finite(const Points<R>& v) {
  Complex<R> zero{};
#pragma unroll
  for (int k = 0; k < POINTS; k++) zero = {fma(v[k].re, R(0), zero.re), fma(v[k].im, R(0), zero.im)};
  return zero.re + zero.im == 0;
}

}  // namespace halotile
