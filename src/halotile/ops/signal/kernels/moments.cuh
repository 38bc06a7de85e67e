// The mean and the norm of a set of samples, in float64.
//
// They are taken about one of the set's own samples, and only over its own samples. So an offset does not cancel,
// a loud neighbour leaves no trace, and a flat set gives exactly 0.
#pragma once
#include "ops/common/complex.cuh"

namespace halotile::pearson {

// A loudness e says that a sample is under 2^e.
constexpr int SILENT = -1022;

HT_INLINE int loudness_of(double sample) { return (__double2hiint(sample) >> 20 & 0x7ff) + SILENT; }
HT_INLINE int loudness_of(Complex<double> sample) { return max(loudness_of(sample.re), loudness_of(sample.im)); }

HT_INLINE double power_of_two(int exponent) {
  return exponent < -1022 ? 0 : __hiloint2double((min(exponent, 1023) + 1023) << 20, 0);
}

// The exponent of a scale that brings samples of that loudness near 1, where squares neither overflow nor vanish.
HT_INLINE int taming_exponent(int loudness) { return -max(min(loudness, 1000), -1000); }

// Only these have squares that float64 can't hold.
template <typename T>
constexpr bool needs_taming = is_same<real_t<T>, double>;

HT_INLINE double square(double value) { return value * value; }
HT_INLINE double square(Complex<double> value) { return value.re * value.re + value.im * value.im; }

HT_INLINE double from_partner(double value, int distance) { return __shfl_xor_sync(ALL_LANES, value, distance); }
HT_INLINE Complex<double> from_partner(Complex<double> value, int distance) {
  return {from_partner(value.re, distance), from_partner(value.im, distance)};
}

// Stands for several samples in a larger set. If they are all the same, `mean` is that value to the bit.
template <typename Sum>
struct alignas(16) Part {
  Sum mean;
  double variance;
};

// Of the deviations from a pivot.
template <typename Sum>
struct alignas(16) Totals {
  Sum sum;
  double squares;

  HT_INLINE Totals operator+(const Totals& other) const { return {sum + other.sum, squares + other.squares}; }
  HT_INLINE Totals operator*(double count) const { return {sum * count, squares * count}; }
  HT_INLINE void operator+=(const Totals& other) { *this = *this + other; }
  HT_INLINE void add(Sum deviation) { *this += {deviation, square(deviation)}; }
  HT_INLINE void add(const Part<Sum>& deviation) {
    *this += {deviation.mean, square(deviation.mean) + deviation.variance};
  }
  HT_INLINE Totals of_partner(int distance) const {
    return {from_partner(sum, distance), from_partner(squares, distance)};
  }

  // The sum of the squares about the mean. `share` is 1 over the number of terms.
  HT_INLINE double scatter(double share) const { return fabs(squares - square(sum) * share); }
};

// A power of two of neighbouring lanes, which work on one set. A warp's teams call these together.
struct Team {
  int size;

  HT_INLINE int member() const { return threadIdx.x & (size - 1); }

  template <typename Sum>
  HT_INLINE Totals<Sum> total(Totals<Sum> own) const {
    for (int distance = 1; distance < size; distance *= 2) own += own.of_partner(distance);
    return own;
  }

  HT_INLINE int largest(int own) const {
    for (int distance = 1; distance < size; distance *= 2) own = max(own, __shfl_xor_sync(ALL_LANES, own, distance));
    return own;
  }
};

// Of samples that are first multiplied by 2^exponent.
template <typename Sum>
struct Moments {
  Sum pivot;
  Totals<Sum> totals;
  int exponent;

  // `own_totals(pivot)` gives a member's share. If the squares about the first pivot come to more than `tolerance`
  // times those about the mean, the set is measured again about its mean, so that nothing cancels.
  template <typename OwnTotals>
  HT_INLINE void measure(Team team, double share, double tolerance, OwnTotals own_totals) {
#pragma unroll 1
    for (bool is_last = false;; is_last = true) {
      totals = team.total(own_totals(pivot));
      if (is_last || !__any_sync(ALL_LANES, totals.squares > tolerance * totals.scatter(share))) return;
      pivot += totals.sum * share;
    }
  }
};

// The exponent that tames a set. `samples.each(visit)` gives a member's share of the samples, each with its place.
template <typename T, typename Samples>
HT_INLINE int exponent_for(const Samples& samples, Team team) {
  if constexpr (!needs_taming<T>) return 0;
  int loudness = SILENT;
  samples.each([&](auto sample, auto) { loudness = max(loudness, loudness_of(sample)); });
  return taming_exponent(team.largest(loudness));
}

}  // namespace halotile::pearson
