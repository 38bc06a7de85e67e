// The mean and the norm of a run of samples, in float64.
//
// They are taken about one of the run's own samples, and only over its own samples. So an offset does not cancel,
// a loud neighbour leaves no trace, and a flat run gives exactly 0.
#pragma once
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

// A loudness e says that a sample is under 2^e.
constexpr int SILENT = -1023, NOT_FINITE = 1025;

HT_INLINE int loudness_of(double sample) {
  return sample == 0 ? SILENT : (__double2hiint(sample) >> 20 & 0x7ff) - 1022;
}
HT_INLINE int loudness_of(Complex<double> sample) { return max(loudness_of(sample.re), loudness_of(sample.im)); }

HT_INLINE double power_of_two(int exponent) {
  return exponent < -1022 ? 0 : __hiloint2double((min(exponent, 1023) + 1023) << 20, 0);
}

// The exponent of a scale that brings samples of that loudness near 1, where squares neither overflow nor vanish.
HT_INLINE int taming_exponent(int loudness) { return -max(min(loudness, 1000), -1000); }

HT_INLINE double inner(double a, double b) { return a * b; }
HT_INLINE double inner(Complex<double> a, Complex<double> b) { return a.re * b.re + a.im * b.im; }

template <typename Sum>
struct Moments {
  Sum pivot, sum = {};
  double squares = 0;
  int loudness = SILENT;

  HT_INLINE void add(Sum sample) {
    sum += sample - pivot, squares += inner(sample - pivot, sample - pivot);
    loudness = max(loudness, loudness_of(sample));
  }

  HT_INLINE void add(const Moments& other, double count) {
    if (count == 0) return;
    const Sum shift = other.pivot - pivot;
    sum += other.sum + shift * count,
        squares += other.squares + 2 * inner(shift, other.sum) + count * inner(shift, shift);
    loudness = max(loudness, other.loudness);
  }

  // The lanes of a warp, which share a pivot, each get the moments of them all.
  HT_INLINE void gather() {
    sum = warp_sum(sum), squares = warp_sum(squares), loudness = __reduce_max_sync(ALL_LANES, loudness);
  }

  HT_INLINE Moments times(double scale) const {
    return {pivot * scale, sum * scale, squares * scale * scale, loudness};
  }
  HT_INLINE double norm(double count) const { return sqrt(fabs(squares - inner(sum, sum) / count)); }
};

// The moments of samples [from, to) by a whole warp, after scaling by 2^taming_exponent(loudness). The pivot is near
// their mean, so that nothing cancels however they lie.
template <typename Sum, typename Samples>
HT_INLINE Moments<Sum> tamed_moments(const Samples& samples, i64 from, i64 to) {
  const i64 own = from + threadIdx.x % WARP;
  int loudness = SILENT;
  for (i64 i = own; i < to; i += WARP) loudness = max(loudness, loudness_of(samples.padded(i)));
  loudness = __reduce_max_sync(ALL_LANES, loudness);
  const double scale = power_of_two(taming_exponent(loudness));

  const Sum first = samples.padded(from) * scale;
  Sum total{};
  for (i64 i = own; i < to; i += WARP) total += samples.padded(i) * scale - first;
  Moments<Sum> moments{first + warp_sum(total) * (1.0 / (to - from))};
  for (i64 i = own; i < to; i += WARP) moments.add(samples.padded(i) * scale);
  moments.gather();
  moments.loudness = loudness;
  return moments;
}

}  // namespace halotile
