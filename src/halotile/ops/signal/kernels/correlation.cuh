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
  HT_INLINE Sum at(i64 i) const { return conjugate(convert<Sum>(start[i * step]), conjugated); }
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

// For integers both a direct sum and an FFT are launched, since the host must not wait to learn their range.
// measure_range leaves it at the start of the scratch memory, and the kernels that it rules out return at once.
template <typename C> HT_INLINE bool is_ruled_out(const char* scratch, const Lags& g) {
  if constexpr (is_integer<typename C::Y>) {
    const auto* largest = reinterpret_cast<const unsigned long long*>(scratch);
    return g.exact_limit && (double(largest[0]) * double(largest[1]) <= g.exact_limit) == is_integer<typename C::Sum>;
  }
  return false;
}

}  // namespace halotile
