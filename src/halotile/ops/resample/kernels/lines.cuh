// Moves a tile of lines between global and shared memory, for polyphase.cuh, which says what the words mean.
#pragma once
#include "ops/common/run.cuh"
#include "ops/common/ptx.cuh"
#include "ops/resample/kernels/signals.cuh"

namespace halotile::resample {

// How a warp moves lines between global and shared memory.
struct Moving {
  int pitch;       // Of lines in shared memory: an odd number of vectors, so that lanes meet different banks.
  int lanes_log2;  // So many lanes go along a line, and the rest take its neighbours.
  int in_vectors;  // Whether elements are adjacent, and all lines are aligned.
};

struct Bands {
  i64 period_outputs, period_samples;
  int ranges, groups;  // In a period, and in a range.
  int steps, width;    // The most samples that a group meets, and a range.
  int misalignment;    // Of x, in elements.
  Moving loading, storing;
};

// Where a block's range starts in the first period, and how many outputs it has.
struct Range {
  i64 first_sample, first_output;
  int outputs;
};

template <typename T, int TILE>
struct Lines {
  using Sum = typename T::Sum;
  using Sample = typename T::Sample;
  static constexpr int VECTOR = 16 / sizeof(Sum);
  static constexpr bool IS_COPIED = is_same<Sample, Sum> && !T::HAS_BACKGROUND;

  // Where a line starts in an array, and its elements that exist there.
  struct alignas(16) Span {
    i64 start;
    int from, to;

    HT_INLINE bool holds(int first, int count) const { return first >= from && first + count <= to; }
  };
  struct Line {
    Span samples, outputs;
    i64 period;
    Sum background;
  };

  const Resampling& r;
  const Bands& b;
  Range range;
  const Sample* x;
  const typename T::StoredTap* h;
  Sum* y;
  Sum *samples, *results;  // In shared memory.

  // Lines past the last repeat it, and have no outputs.
  HT_INLINE void locate(Line* tile, i64 first_line, const Walk& walk, const typename T::Background* backgrounds) const {
    for (int n = threadIdx.x; n < TILE; n += blockDim.x) {
      const Place place = walk.locate(min(first_line + n, walk.pieces - 1));
      const i64 sample = first_sample(place.time), output = first_output(place.time);
      const int count = first_line + n < walk.pieces ? clamp_to(r.outputs - output, 0, range.outputs) : 0;
      tile[n] = {{place.x + sample * r.x_step, clamp_to(-sample, 0, b.width), clamp_to(r.length - sample, 0, b.width)},
                 {place.y + output * r.y_step, 0, count},
                 place.time,
                 T::background(backgrounds, place)};
    }
  }

  // Each moves pieces of one element or one vector. A tight loop takes the plain ones, and a second any that are left.
  HT_INLINE void start_loading(const Line* tile) const {
    if (b.loading.in_vectors) {
      if (!load_inside<VECTOR>(tile)) load_edges<VECTOR>(tile);
    } else {
      if (!load_inside<1>(tile)) load_edges<1>(tile);
    }
  }

  HT_INLINE void store(const Line* tile) const {
    if (b.storing.in_vectors) {
      if (!store_plain<VECTOR>(tile)) store_rest<VECTOR>(tile);
    } else {
      if (!store_plain<1>(tile)) store_rest<1>(tile);
    }
  }

 private:
  HT_INLINE i64 first_sample(i64 period) const { return range.first_sample + period * b.period_samples; }
  HT_INLINE i64 first_output(i64 period) const { return range.first_output + period * b.period_outputs; }

  HT_INLINE Signal<T> signal_of(const Line& line) const {
    return {x + (line.samples.start - first_sample(line.period) * r.x_step), line.background};
  }

  // Calls move(line, first, step) for each line that this lane has a part in, and its elements from `first` on.
  template <int N, typename Move>
  static HT_INLINE void for_each_line(Moving moving, Move move) {
    const int lanes = 1 << moving.lanes_log2, first = (threadIdx.x & (lanes - 1)) * N;
#pragma unroll 1
    for (int n = threadIdx.x >> moving.lanes_log2; n < TILE; n += blockDim.x >> moving.lanes_log2)
      move(n, first, lanes * N);
  }

  // The pieces that lie in the signal. Returns whether that was all.
  template <int N>
  HT_INLINE bool load_inside(const Line* tile) const {
    const i64 x_step = N > 1 ? 1 : r.x_step;
    bool is_all = true;
    for_each_line<N>(b.loading, [&](int n, int at, int step) {
      const Span span = tile[n].samples;
      is_all &= span.holds(0, b.width);
      const Sample* source = x + span.start + at * x_step;
      Sum* own = samples + n * b.loading.pitch;
      if constexpr (IS_COPIED) {
#pragma unroll 1
        for (; at < span.to; at += 2 * step, source += 2 * step * x_step) {
          copy_async_if<N * sizeof(Sum)>(span.holds(at, N), own + at, source);
          copy_async_if<N * sizeof(Sum)>(span.holds(at + step, N), own + at + step, source + step * x_step);
        }
      } else {
        convert_inside<N>(tile[n], source, step * x_step, own, at, step);
      }
    });
    return is_all;
  }

  // Through registers, with several loads in flight.
  template <int N>
  static HT_INLINE void convert_inside(const Line& line, const Sample* source, i64 source_step, Sum* own, int at,
                                       int step) {
    constexpr int IN_FLIGHT = N * sizeof(Sample) <= 4 ? 12 : 6;
    const Span span = line.samples;
    const Signal<T> signal{nullptr, line.background};
#pragma unroll 1
    for (; at < span.to; at += IN_FLIGHT * step, source += IN_FLIGHT * source_step) {
      Run<Sample, N> loaded[IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; k++) {
        if (span.holds(at + k * step, N))
          loaded[k] = *reinterpret_cast<const Run<Sample, N>*>(source + k * source_step);
      }
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; k++) {
        if (!span.holds(at + k * step, N)) continue;
        Run<Sum, N> piece;
#pragma unroll
        for (int i = 0; i < N; i++) piece.at[i] = signal.widened(loaded[k].at[i]);
        *reinterpret_cast<Run<Sum, N>*>(own + at + k * step) = piece;
      }
    }
  }

  template <int N>
  HT_INLINE void load_edges(const Line* tile) const {
    for_each_line<N>(b.loading, [&](int n, int first, int step) {
      const Span span = tile[n].samples;
      if (span.holds(0, b.width)) return;
      Sum* own = samples + n * b.loading.pitch;
#pragma unroll 1
      for (int at = first; at < b.width; at += step) {
        if (span.holds(at, N)) continue;
        if (r.mode == Mode::ZEROS && (at + N <= span.from || at >= span.to)) {
          *reinterpret_cast<Run<Sum, N>*>(own + at) = {};
          continue;
        }
#pragma unroll 1
        for (int i = at; i < at + N; i++) own[i] = signal_of(tile[n]).anywhere(r, first_sample(tile[n].period) + i);
      }
    });
  }

  // The pieces that are whole and finite. Returns whether that was all.
  template <int N>
  HT_INLINE bool store_plain(const Line* tile) const {
    const i64 y_step = N > 1 ? 1 : r.y_step;
    bool is_all = true;
    for_each_line<N>(b.storing, [&](int n, int at, int step) {
      const Span span = tile[n].outputs;
      const Sum *own = results + n * b.storing.pitch, background = tile[n].background;
      Sum* target = y + span.start + at * y_step;
#pragma unroll 1
      for (; at < span.to; at += step, target += step * y_step) {
        Run<Sum, N> piece = *reinterpret_cast<const Run<Sum, N>*>(own + at);
        bool is_plain = N == 1 || at + N <= span.to;
#pragma unroll
        for (int i = 0; i < N; i++) {
          is_plain &= is_finite(piece.at[i]);
          if constexpr (T::HAS_BACKGROUND) piece.at[i] += background;
        }
        if (is_plain) *reinterpret_cast<Run<Sum, N>*>(target) = piece;
        is_all &= is_plain;
      }
    });
    return is_all;
  }

  // All of this lane's outputs again. One that is not finite may have met a sample outside its window.
  template <int N>
  HT_INLINE void store_rest(const Line* tile) const {
    for_each_line<N>(b.storing, [&](int n, int first, int step) {
      const Line& line = tile[n];
#pragma unroll 1
      for (int at = first; at < line.outputs.to; at += step) {
#pragma unroll 1
        for (int i = at; i < min(at + N, line.outputs.to); i++) {
          Sum sum = results[n * b.storing.pitch + i];
          if (!is_finite(sum)) sum = from_its_window(signal_of(line), h, r, first_output(line.period) + i);
          y[line.outputs.start + i * r.y_step] = sum + line.background;
        }
      }
    });
  }

  static __device__ __noinline__ Sum from_its_window(Signal<T> signal, const typename T::StoredTap* h,
                                                     const Resampling& r, i64 output) {
    return signal.template terms<1, true>(h, r, output, 0);
  }
};

}  // namespace halotile::resample
