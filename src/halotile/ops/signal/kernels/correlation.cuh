// What every correlation kernel shares. Each computes, for every row and for j below `count`,
//
//   y[j] = the sum over n of x[first + j + n] * h[n], over the n for which both exist.
//
// x is the longer input. Convolution, and a longer second input, are a matter of negative steps.
#pragma once
#include "ops/common/complex.cuh"
#include "ops/common/pack.cuh"

namespace halotile {

// UNIT promises that x and y have a step of 1.
template <typename X_, typename H_, typename Y_, typename Sum_, bool UNIT_> struct Types {
  using X = X_;
  using H = H_;
  using Y = Y_;
  using Sum = Sum_;
  using Real = real_t<Sum>;
  static constexpr bool UNIT = UNIT_;
};

constexpr int MAX_BATCH_AXES = 8;

struct BatchAxis {
  i64 extent, x, h, y;
};

// Steps count elements.
struct Lags {
  i64 length, taps, first, count;
  i64 x_start, x_step, x_conjugated, h_start, h_step, h_conjugated, y_start, y_step;
  i64 first_row, rows, rows_per_filter;  // This launch's rows. Those that share a filter are consecutive.
  double exact_limit;  // If not 0: the largest max|x| max|h| for which an FFT of integers is exact.
  i64 range_at, passes, this_pass;  // With that: the Range's offset in the scratch memory, the FFT's passes, and this one.
  i64 axes;
  BatchAxis axis[MAX_BATCH_AXES];  // Fastest first.
};

#define HT_CORRELATION_PARAMETERS \
  const typename C::X *__restrict__ x, const typename C::H *__restrict__ h, typename C::Y *y, char *scratch, const __grid_constant__ Lags g

template <typename T, typename Sum> struct Sequence {
  const T* start;
  i64 step, length;
  bool conjugated;

  HT_INLINE bool has(i64 i) const { return size_t(i) < size_t(length); }
  HT_INLINE Sum read(i64 offset) const { return conjugate(convert<Sum>(start[offset]), conjugated); }
  HT_INLINE Sum at(i64 i) const { return read(i * step); }
  HT_INLINE Sum padded(i64 i) const { return has(i) ? at(i) : Sum{}; }
};

template <typename C> struct Row {
  using Sum = typename C::Sum;
  Sequence<typename C::X, Sum> x;
  Sequence<typename C::H, Sum> h;
  typename C::Y* y;
  i64 y_step;

  HT_INLINE Row(const typename C::X* xs, const typename C::H* hs, typename C::Y* ys, const Lags& g, i64 row)
      : x{xs + g.x_start, C::UNIT ? 1 : g.x_step, g.length, g.x_conjugated != 0},
        h{hs + g.h_start, g.h_step, g.taps, g.h_conjugated != 0}, y(ys + g.y_start), y_step(C::UNIT ? 1 : g.y_step) {
#pragma unroll 1
    for (int a = 0; a < int(g.axes); a++) {
      const i64 i = pop(row, g.axis[a].extent);
      x.start += i * g.axis[a].x, h.start += i * g.axis[a].h, y += i * g.axis[a].y;
    }
  }

  HT_INLINE void put(i64 j, Sum value) const { y[j * y_step] = convert<typename C::Y>(value); }

  // The taps that meet x at this lag.
  HT_INLINE i64 first_tap(i64 lag) const { return max(-lag, 0ll); }
  HT_INLINE i64 end_tap(i64 lag) const { return min(h.length, x.length - lag); }

  // The formula itself, over some of the taps. Sums go in blocks, so that their error grows slowly.
  HT_INLINE Sum plain(i64 lag, i64 from, i64 to) const {
    Sum total{};
    from = max(from, first_tap(lag)), to = min(to, end_tap(lag));
    for (; from < to; from += 256) {
      Sum sum{};
      const int terms = min(to - from, 256ll);
#pragma unroll 4
      for (int n = 0; n < terms; n++) sum += x.at(lag + from + n) * h.at(from + n);
      total += sum;
    }
    return total;
  }
};

// Which of a launch's filters one of its rows has. Both count from the launch's first.
HT_INLINE i64 filter_of(i64 row, const Lags& g) {
  i64 own = g.first_row + row, first = g.first_row;
  return pop(own, g.rows_per_filter), pop(first, g.rows_per_filter), own - first;
}

// A row that has one of the launch's filters, or its last if there are not so many.
HT_INLINE i64 row_with_filter(i64 filter, const Lags& g) { return g.first_row + min(filter * g.rows_per_filter, g.rows - 1); }

// The largest magnitudes in x and in h, if they hold integers.
struct Range {
  unsigned long long largest[2];

  // Split here, an input's two digits are at most 2^(bits - 1) in size.
  HT_INLINE int low_bits(int input) const { return (66 - __clzll(largest[input])) / 2; }

  // For exact sums by FFT: 1, or 2 with x split, or 4 with both. More means that it can't be done.
  HT_INLINE int passes_needed(double limit) const {
    const double x = largest[0], h = largest[1], x_digit = 1ull << (low_bits(0) - 1), h_digit = 1ull << (low_bits(1) - 1);
    return x * h <= limit ? 1 : fmax(x, h) >= 0x1p53 ? 5 : x_digit * h <= limit ? 2 : x_digit * h_digit <= limit ? 4 : 5;
  }
};

HT_INLINE const Range& range_of(const char* scratch, const Lags& g) { return *reinterpret_cast<const Range*>(scratch + g.range_at); }

// For integers the FFT's passes and a direct sum are all launched, since the host must not wait to learn their range.
// measure_range leaves it in the scratch memory, and the kernels that it rules out return at once.
template <typename C> HT_INLINE bool is_ruled_out(const char* scratch, const Lags& g) {
  if constexpr (is_integer<typename C::Y>) {
    if (!g.exact_limit) return false;
    const int needed = range_of(scratch, g).passes_needed(g.exact_limit);
    return is_integer<typename C::Sum> ? needed <= g.passes : needed > g.passes || g.this_pass >= needed;
  }
  return false;
}

}  // namespace halotile
