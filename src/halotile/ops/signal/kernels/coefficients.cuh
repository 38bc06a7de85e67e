// Pearson's coefficient: the template is centred and scaled to unit norm, and each sum is divided by its window's norm.
//
// A sum's error follows the loudest sample that met it: in its window, or anywhere in its transform. Where a window's
// norm is too small beside that, or too near the ends of the exponent's range, its output is marked as doubtful. The
// last kernel works those out again, by a direct sum at their own scale.
#pragma once
#include "ops/signal/kernels/moments.cuh"
#include "ops/signal/kernels/places.cuh"

namespace halotile::pearson {

constexpr int TRUSTED_BITS = 22;  // A sum is good to 2^-46 of the loudest sample, so a coefficient is good to 2^-24.

template <typename X_, typename Y_, typename Sum_>
struct Types {
  using X = X_;
  using Y = Y_;
  using Sum = Sum_;
  using Kept = select_t<is_16_bit_float<Y>, float, Y>;  // For sums and scales that wait in memory.
};

// 1 over a norm, from its square: 0 if the window is flat, and NaN if it is not finite. This is rsqrt without the
// branch for subnormals, which never come here. The first guess has 20 bits, and the step triples them.
HT_INLINE double scale_for(double scatter) {
  double guess;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(scatter));
  const double error = 1 - scatter * guess * guess;
  return scatter == 0 ? 0 : guess + guess * error * (0.5 + 0.375 * error);
}

// With a scale of 0 or NaN, the sum may be anything.
template <typename Y, typename Sum, typename Scale>
HT_INLINE Y coefficient(Sum sum, Scale scale) {
  const Sum value = sum * double(scale);
  if constexpr (is_complex<Sum>) {
    return convert<Y>(scale == 0 ? Sum{} : square(value) > 1 ? value * rsqrt(square(value)) : value);
  } else {
    using Real = select_t<is_same<Y, float>, float, double>;  // The quicker, unless it would round twice.
    const Real rounded = value;
    return convert<Y>(scale == 0 ? 0 : fabs(rounded) > 1 ? copysign(Real(1), rounded) : rounded);
  }
}

// A bit for each 2^unit_bits windows, after a word that says whether any is set. Templates that share a signal share
// its doubts.
struct Doubts {
  int unit_bits;

  // Bit i of `doubtful` stands for the window number(i).
  template <typename Number>
  HT_INLINE void mark(unsigned* words, unsigned doubtful, Number number) const {
    const auto next_unit = [&] { return size_t(number(__ffs(doubtful) - 1)) >> unit_bits; };
#pragma unroll 1
    while (doubtful) {
      const size_t word = next_unit() / 32;
      unsigned bits = 0;
#pragma unroll 1
      for (; doubtful && next_unit() / 32 == word; doubtful &= doubtful - 1) bits |= 1u << next_unit() % 32;
      if (atomicOr(words + 1 + word, bits) == 0) atomicOr(words, 1);
    }
  }

  static HT_INLINE bool has_any(const unsigned* words) { return words[0]; }
  static HT_INLINE bool has(const unsigned* words, i64 unit) { return words[1 + unit / 32] >> unit % 32 & 1; }
};

// The loudest finite sample of a transform is stored so that cleared memory means silence.
HT_INLINE int stored_peak(int loudness) { return loudness - SILENT; }
HT_INLINE double peak_from(int stored) { return power_of_two(stored + SILENT); }

}  // namespace halotile::pearson
