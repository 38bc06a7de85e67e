// Resampling at any ratio, as the product of lines of samples with a banded matrix of taps.
//
// Outputs that lie a period apart meet the same taps, and so do those of different signals. A *line* is one period of
// one signal. A block keeps a *range* of the period's outputs for its whole life, with their taps in shared memory,
// and takes one tile of lines after another:
//
//                    samples of the range             range: group 0, group 1 ...
//     lane 0: line 0 [a b c d e f g h i j k]     a [ h3  .  |  .   .  ]
//     lane 1: line 1 [a b c d e f g h i j k]  x  b [ h1  h4 |  .   .  ]
//     ...                                        c [ .   h2 |  h5  .  ]
//
// A warp takes a *group* of GROUP neighbouring outputs, and a lane LINES lines. So each sample that a lane reads serves
// GROUP products, and each tap is read once for the whole warp. The band's corners hold zeros, which would spread a
// NaN; so an output that is not finite is worked out again from its own window.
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

template <typename T, int LINES, int GROUP>
struct Polyphase {
  using Sum = typename T::Sum;
  using Tap = typename T::Tap;
  using Sample = typename T::Sample;
  static constexpr int VECTOR = 16 / sizeof(Sum), TILE = LINES * WARP;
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
  // The samples that a group meets, counted from the range's first.
  struct alignas(16) Band {
    int first, count;
  };
  static constexpr int LINE_BYTES = sizeof(Line), BAND_BYTES = sizeof(Band);

  const Resampling& r;
  const Bands& b;
  const Sample* x;
  const typename T::StoredTap* h;
  Sum* y;
  i64 first_output, first_sample;  // Of the range, in the first period.
  int outputs;                     // In the range.
  Line* lines;                     // Two tiles', since one is stored while the next is loaded.
  Band* bands;
  Run<Tap, GROUP>* taps;
  Sum *samples, *results;

  HT_INLINE Polyphase(const Resampling& r, const Bands& b, const Sample* x, const typename T::StoredTap* h, Sum* y,
                      unsigned char* memory)
      : r(r), b(b), x(x), h(h), y(y) {
    first_output = i64(blockIdx.x % b.ranges) * b.groups * GROUP;
    first_sample = earliest_sample(first_output);
    outputs = min(i64(b.groups * GROUP), b.period_outputs - first_output);
    lines = reinterpret_cast<Line*>(memory);
    bands = reinterpret_cast<Band*>(lines + 2 * TILE);
    taps = reinterpret_cast<Run<Tap, GROUP>*>(bands + b.groups);
    samples = reinterpret_cast<Sum*>(taps + b.groups * b.steps);
    results = samples + TILE * b.loading.pitch;
  }

  // The start of the aligned vector that holds the first sample of an output's window.
  HT_INLINE i64 earliest_sample(i64 output) const {
    const i64 exact = floor_div(output * r.down + r.offset - r.taps, r.up) + 1;
    return exact - ((exact + b.misalignment) & (VECTOR - 1));
  }

  HT_INLINE void load_taps() const {
    for (int group = warp_number(); group * GROUP < outputs; group += blockDim.x / WARP) {
      const int lane = threadIdx.x % WARP;
      const i64 output = first_output + group * GROUP, first = earliest_sample(output);
      const i64 position = output * r.down + r.offset - first * r.up;
      const int count = round_up(int((position + (GROUP - 1) * r.down) / r.up) + 1, VECTOR);
      if (lane == 0) bands[group] = {int(first - first_sample), count};
#pragma unroll 4
      for (int step = lane / GROUP; step < count; step += WARP / GROUP) {
        const i64 k = position + lane % GROUP * r.down - step * r.up;
        taps[group * b.steps + step].at[lane % GROUP] = k >= 0 && k < r.taps ? T::tap(h, r, k) : Tap{};
      }
    }
  }

  // Lines past the last repeat it, and have no outputs.
  HT_INLINE void locate(Line* tile, i64 first_line, const Walk& walk, const typename T::Background* backgrounds) const {
    for (int n = threadIdx.x; n < TILE; n += blockDim.x) {
      const Place place = walk.locate(min(first_line + n, walk.pieces - 1));
      const i64 sample = first_sample + place.time * b.period_samples;
      const i64 output = first_output + place.time * b.period_outputs;
      const int count = first_line + n < walk.pieces ? clamp_to(r.outputs - output, 0, outputs) : 0;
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

  // In pieces of N samples.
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

  HT_INLINE void multiply() const {
    const int lane = threadIdx.x % WARP;
#pragma unroll 1
    for (int group = warp_number(); group * GROUP < outputs; group += blockDim.x / WARP) {
      const Band band = bands[group];
      const Sum* own = samples + lane * b.loading.pitch + band.first;
      const Run<Tap, GROUP>* rows = taps + group * b.steps;
      Run<Sum, GROUP> sums[LINES] = {};
#pragma unroll 2
      for (int step = 0; step < band.count; step += VECTOR) {
        Run<Sum, VECTOR> met[LINES];
#pragma unroll
        for (int n = 0; n < LINES; n++)
          met[n] = *reinterpret_cast<const Run<Sum, VECTOR>*>(own + n * WARP * b.loading.pitch + step);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
          const Run<Tap, GROUP> row = rows[step + i];
#pragma unroll
          for (int n = 0; n < LINES * GROUP; n++)
            sums[n / GROUP].at[n % GROUP] += met[n / GROUP].at[i] * row.at[n % GROUP];
        }
      }
#pragma unroll
      for (int n = 0; n < LINES; n++)
        *reinterpret_cast<Run<Sum, GROUP>*>(results + (n * WARP + lane) * b.storing.pitch + group * GROUP) = sums[n];
    }
  }

  static __device__ __noinline__ Sum from_its_window(Signal<T> signal, const typename T::StoredTap* h,
                                                     const Resampling& r, i64 output) {
    return signal.template terms<1, true>(h, r, output, 0);
  }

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

template <typename T, int LINES, int GROUP, int THREADS, int BLOCKS>
__global__ void __launch_bounds__(THREADS, BLOCKS)
    polyphase(const typename T::Sample* x, const typename T::StoredTap* h, const typename T::Background* backgrounds,
              typename T::Sum* y, const __grid_constant__ Resampling r, const __grid_constant__ Walk walk,
              const __grid_constant__ Bands bands) {
  extern __shared__ __align__(16) unsigned char memory[];
  using Block = Polyphase<T, LINES, GROUP>;
  const Block block(r, bands, x, h, y, memory);
  const i64 stride = i64(gridDim.x / bands.ranges) * Block::TILE;
  i64 first_line = i64(blockIdx.x / bands.ranges) * Block::TILE;
  block.locate(block.lines, first_line, walk, backgrounds);
  __syncthreads();
  // Each turn starts one tile's loads, and stores the tile before while they come.
  for (int turn = 0;; turn++, first_line += stride) {
    auto *current = block.lines + turn % 2 * Block::TILE, *other = block.lines + (1 - turn % 2) * Block::TILE;
    const bool has_tile = first_line < walk.pieces;
    if (has_tile) block.load(current);
    turn ? block.store(other) : block.load_taps();
    if (!has_tile) return;
    wait_for_copies();
    __syncthreads();
    block.locate(other, first_line + stride, walk, backgrounds);
    block.multiply();
    __syncthreads();
  }
}

}  // namespace halotile::resample
