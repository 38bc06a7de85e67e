// The transform of one block's tile, 16 points a thread, by radix-16 passes in registers.
//
// The tile's index has `top` bits, and those from `low` up are transformed; the rest count independent columns.
// Passes work in place from the top bits down, so the spectrum comes out in digit-reversed order. The inverse
// takes it back from that order, and a convolution never needs another.
#pragma once
#include "ops/common/indexing.cuh"
#include "ops/signal/kernels/butterflies.cuh"

namespace halotile {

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
