// Moves a tile of lines between global and shared memory, for polyphase.cuh, which says what the words mean.
#pragma once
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

template <typename T, int N>
struct alignas(access_bytes(N * sizeof(T))) Run {
  T at[N];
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
  };
  struct Line {
    Span samples, outputs;
    i64 first_sample, first_output;
    Sum background;
  };

  const Resampling& r;
  const Bands& b;
  const Sample* x;
  const typename T::StoredTap* h;
  Sum* y;
  Sum *samples, *results;  // In shared memory.

  // Lines past the last repeat it, and have no outputs.
  HT_INLINE void locate(Line* tile, i64 first_line, Range range, const Walk& walk,
                        const typename T::Background* backgrounds) const {
    for (int n = threadIdx.x; n < TILE; n += blockDim.x) {
      const Place place = walk.locate(min(first_line + n, walk.pieces - 1));
      const i64 sample = range.first_sample + place.time * b.period_samples;
      const i64 output = range.first_output + place.time * b.period_outputs;
      const int count = first_line + n < walk.pieces ? clamp_to(r.outputs - output, 0, range.outputs) : 0;
      tile[n] = {{place.x + sample * r.x_step, clamp_to(-sample, 0, b.width), clamp_to(r.length - sample, 0, b.width)},
                 {place.y + output * r.y_step, 0, count},
                 sample,
                 output,
                 T::background(backgrounds, place)};
    }
  }

  HT_INLINE Signal<T> signal_of(const Line& line) const {
    return {x + (line.samples.start - line.first_sample * r.x_step), line.background};
  }

  // Calls move(line, first, step) for each line that this lane has a part in, and its elements from `first` on.
  template <int N, typename Move>
  static HT_INLINE void for_each_line(Moving moving, Move move) {
    const int lanes = 1 << moving.lanes_log2;
#pragma unroll 1
    for (int n = threadIdx.x >> moving.lanes_log2; n < TILE; n += blockDim.x >> moving.lanes_log2)
      move(n, (threadIdx.x & (lanes - 1)) * N, lanes * N);
  }

  // In pieces of N samples. Copies are only started.
  template <int N>
  HT_INLINE void load_pieces(const Line* tile) const {
    for_each_line<N>(b.loading, [&](int n, int at, int step) {
      const Span span = tile[n].samples;
      Sum* own = samples + n * b.loading.pitch;
      if (at < span.from) at = load_edge<N>(tile[n], own, at, step, span.from);
      const i64 x_step = N > 1 ? 1 : r.x_step;
      const Sample* source = x + span.start + at * x_step;
      if constexpr (IS_COPIED) {
#pragma unroll 1
        for (Sum* target = own + at; at <= span.to - N; at += step, source += step * x_step, target += step)
          copy_async_if<N * sizeof(Sum)>(true, target, source);
      } else {
        at = convert_pieces<N>(signal_of(tile[n]), source, step * x_step, own, at, step, span.to - (N - 1));
      }
      if (at < b.width) load_edge<N>(tile[n], own, at, step, b.width);
    });
  }

  // Pieces that may reach beyond the signal. Returns where it stopped.
  template <int N>
  HT_INLINE int load_edge(const Line& line, Sum* own, int at, int step, int end) const {
#pragma unroll 1
    for (; at < end; at += step) {
      if (r.mode == Mode::ZEROS && (at + N <= line.samples.from || at >= line.samples.to)) {
        *reinterpret_cast<Run<Sum, N>*>(own + at) = {};
        continue;
      }
#pragma unroll 1
      for (int i = at; i < at + N; i++) own[i] = signal_of(line).anywhere(r, line.first_sample + i);
    }
    return at;
  }

  // Through registers, with several loads in flight. Returns where it stopped.
  template <int N>
  static HT_INLINE int convert_pieces(Signal<T> signal, const Sample* source, i64 source_step, Sum* own, int at,
                                      int step, int end) {
    constexpr int IN_FLIGHT = 6;
#pragma unroll 1
    for (; at < end; source += IN_FLIGHT * source_step) {
      Run<Sample, N> loaded[IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; k++) {
        if (at + k * step < end) loaded[k] = *reinterpret_cast<const Run<Sample, N>*>(source + k * source_step);
      }
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; k++) {
        if (at >= end) break;
        Run<Sum, N> piece;
#pragma unroll
        for (int i = 0; i < N; i++) piece.at[i] = signal.widened(loaded[k].at[i]);
        *reinterpret_cast<Run<Sum, N>*>(own + at) = piece;
        at += step;
      }
    }
    return at;
  }

  HT_INLINE void load(const Line* tile) const {
    b.loading.in_vectors ? load_pieces<VECTOR>(tile) : load_pieces<1>(tile);
  }

  static __device__ __noinline__ Sum from_its_window(Signal<T> signal, const typename T::StoredTap* h,
                                                     const Resampling& r, i64 output) {
    return signal.template terms<1, true>(h, r, output, 0);
  }

  // A sum that is not finite may have met a sample outside its window, and is worked out again.
  template <int N>
  HT_INLINE void store_pieces(const Line* tile) const {
    for_each_line<N>(b.storing, [&](int n, int first, int step) {
      const Line& line = tile[n];
      const Span span = line.outputs;
      const Sum *own = results + n * b.storing.pitch, background = T::HAS_BACKGROUND ? line.background : Sum{};
      const int end = span.to;
      const i64 y_step = N > 1 ? 1 : r.y_step;
      Sum* target = y + span.start + first * y_step;
#pragma unroll 1
      for (int at = first; at < end; at += step, target += step * y_step) {
        Run<Sum, N> piece = *reinterpret_cast<const Run<Sum, N>*>(own + at);
        bool is_plain = at + N <= end;
#pragma unroll
        for (int i = 0; i < N; i++) {
          is_plain &= is_finite(piece.at[i]);
          if constexpr (T::HAS_BACKGROUND) piece.at[i] += background;
        }
        if (is_plain) {
          *reinterpret_cast<Run<Sum, N>*>(target) = piece;
          continue;
        }
#pragma unroll 1
        for (int i = at; i < min(at + N, end); i++) {
          const Sum sum = is_finite(own[i]) ? own[i] : from_its_window(signal_of(line), h, r, line.first_output + i);
          target[i - at] = sum + background;
        }
      }
    });
  }

  HT_INLINE void store(const Line* tile) const {
    b.storing.in_vectors ? store_pieces<VECTOR>(tile) : store_pieces<1>(tile);
  }
};

}  // namespace halotile::resample
