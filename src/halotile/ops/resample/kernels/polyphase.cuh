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
#include "ops/resample/kernels/lines.cuh"

namespace halotile::resample {

// The taps of a block's range, in shared memory.
template <typename T, int GROUP>
struct BandedTaps {
  using Sum = typename T::Sum;
  using Tap = typename T::Tap;
  static constexpr int VECTOR = 16 / sizeof(Sum);

  // The samples that a group meets, counted from the range's first.
  struct alignas(16) Band {
    int first, count;
  };

  const Resampling& r;
  const Bands& b;
  Band* bands;
  Run<Tap, GROUP>* taps;
  Range range;

  HT_INLINE BandedTaps(const Resampling& r, const Bands& b, void* memory)
      : r(r), b(b), bands(static_cast<Band*>(memory)), taps(reinterpret_cast<Run<Tap, GROUP>*>(bands + b.groups)) {
    const i64 first = i64(blockIdx.x % b.ranges) * b.groups * GROUP;
    range = {earliest_sample(first), first, int(min(i64(b.groups * GROUP), b.period_outputs - first))};
  }

  HT_INLINE void* end() const { return taps + b.groups * b.steps; }

  // The start of the aligned vector that holds the first sample of an output's window.
  HT_INLINE i64 earliest_sample(i64 output) const {
    const i64 exact = r.sample_at(output * r.down + r.offset - r.taps) + 1;
    return exact - ((exact + b.misalignment) & (VECTOR - 1));
  }

  HT_INLINE void load(const typename T::StoredTap* h) const {
    for (int group = warp_number(); group * GROUP < range.outputs; group += blockDim.x / WARP) {
      const int lane = threadIdx.x % WARP;
      const i64 output = range.first_output + group * GROUP, first = earliest_sample(output);
      const i64 position = output * r.down + r.offset - first * r.up;
      const int count = round_up(int(r.sample_at(position + (GROUP - 1) * r.down)) + 1, VECTOR);
      if (lane == 0) bands[group] = {int(first - range.first_sample), count};
#pragma unroll 4
      for (int step = lane / GROUP; step < count; step += WARP / GROUP) {
        const i64 k = position + lane % GROUP * r.down - step * r.up;
        taps[group * b.steps + step].at[lane % GROUP] = k >= 0 && k < r.taps ? T::tap(h, r, k) : Tap{};
      }
    }
  }

  template <int LINES>
  HT_INLINE void multiply(const Sum* samples, Sum* results) const {
    const int lane = threadIdx.x % WARP;
#pragma unroll 1
    for (int group = warp_number(); group * GROUP < range.outputs; group += blockDim.x / WARP) {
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
};

template <typename T, int LINES, int GROUP, int THREADS, int BLOCKS>
__global__ void __launch_bounds__(THREADS, BLOCKS)
    polyphase(const typename T::Sample* x, const typename T::StoredTap* h, const typename T::Background* backgrounds,
              typename T::Sum* y, const __grid_constant__ Resampling r, const __grid_constant__ Walk walk,
              const __grid_constant__ Bands b) {
  extern __shared__ __align__(16) unsigned char memory[];
  constexpr int TILE = LINES * WARP;
  // Two tiles are located, since one is stored while the next is loaded.
  auto* located = reinterpret_cast<typename Lines<T, TILE>::Line*>(memory);
  const BandedTaps<T, GROUP> taps(r, b, located + 2 * TILE);
  auto* samples = static_cast<typename T::Sum*>(taps.end());
  const Lines<T, TILE> lines{r, b, taps.range, x, h, y, samples, samples + TILE * b.loading.pitch};

  const i64 stride = i64(gridDim.x / b.ranges) * TILE;
  i64 first_line = i64(blockIdx.x / b.ranges) * TILE;
  lines.locate(located, first_line, walk, backgrounds);
  __syncthreads();
  // Each turn starts one tile's loads, and stores the tile before while they come. The first loads the taps instead.
  for (int turn = 0;; turn++, first_line += stride) {
    auto *current = located + turn % 2 * TILE, *other = located + (1 - turn % 2) * TILE;
    const bool has_tile = first_line < walk.pieces;
    if (has_tile) lines.start_loading(current);
    turn ? lines.store(other) : taps.load(h);
    if (!has_tile) return;
    wait_for_copies();
    __syncthreads();
    lines.locate(other, first_line + stride, walk, backgrounds);
    taps.template multiply<LINES>(lines.samples, lines.results);
    __syncthreads();
  }
}

}  // namespace halotile::resample
