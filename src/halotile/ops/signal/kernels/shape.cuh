// A correlation along several axes: correlation.cuh's formula, with j and n for each axis. A Row then only says where
// a row's arrays start, and Lags' lengths are the products of these.
#pragma once
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

struct Span {
  i64 from, to;

  HT_INLINE i64 size() const { return max(to - from, 0ll); }
};

struct SampleAxis {
  i64 length, taps, first, count, x_step, h_step, y_step;

  HT_INLINE i64 extent(bool of_h) const { return of_h ? taps : length; }

  // The taps that make terms of output j, or the samples that they meet.
  HT_INLINE Span window(i64 j, bool of_h) const {
    const i64 lag = first + j, shift = of_h ? 0 : lag;
    return {max(-lag, 0ll) + shift, min(taps, length - lag) + shift};
  }
};

template <int RANK>
struct Shape {
  SampleAxis axis[RANK];  // Fastest first.

  // Takes an output's coordinates off a flat index, from axis `first` on, and returns its offset in y.
  HT_INLINE i64 pop_output(i64& index, i64 (&j)[RANK], int first = 0) const {
    i64 offset = 0;
#pragma unroll
    for (int a = first; a < RANK; a++) j[a] = pop(index, axis[a].count), offset += j[a] * axis[a].y_step;
    return offset;
  }

  // The same for a sample or a tap.
  HT_INLINE i64 pop_input(i64& index, bool of_h, int first = 0) const {
    i64 offset = 0;
#pragma unroll
    for (int a = first; a < RANK; a++)
      offset += pop(index, axis[a].extent(of_h)) * (of_h ? axis[a].h_step : axis[a].x_step);
    return offset;
  }
};

// For loops in which the whole grid strides over some work.
HT_INLINE i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
HT_INLINE i64 threads_in_grid() { return i64(gridDim.x) * blockDim.x; }

}  // namespace halotile
