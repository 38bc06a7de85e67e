// What the tile kernels share. A tile is a box of the result, with the box of the source that its windows touch.
//
// A stride, an upsampling and a dilation all come apart into plain convolutions. A *run* is some results that are
// RESULT_STEP apart. A *term* is every PERIOD-th tap of one filter. The samples that one term meets over one run lie
// SOURCE_STEP apart, on a *line*, and result r of the run gains the sum over q of line[r + q] * term[q].
//
// With channels last, a dilation is instead `phases` problems with none, and a tile holds one of them.
#pragma once
#include "ops/depthwise/kernels/samples.cuh"
#include "ops/depthwise/kernels/staging.cuh"

namespace halotile {

__host__ __device__ constexpr int common_divisor(int a, int b) { return b ? common_divisor(b, a % b) : a; }

// A loop that is not unrolled. With one step it is no loop at all, which the compiler would not see by itself.
template <int COUNT, typename Step>
HT_INLINE void repeat(Step step) {
  if constexpr (COUNT == 1) {
    step(0);
  } else {
#pragma unroll 1
    for (int i = 0; i < COUNT; i++) step(i);
  }
}

// A barrier that also says whether a condition holds in all of the block's threads, of which there are at most 256.
// It stands in for __syncthreads_and, which ptxas 13.0 may repeat inside a loop rather than keep its result.
HT_INLINE bool barrier_and(bool condition) {
  __shared__ bool of_warp[8];
  const unsigned lane = threadIdx.x % WARP;
  condition = __all_sync(ALL_LANES, condition);
  if (lane == 0) of_warp[threadIdx.x / WARP] = condition;
  __syncthreads();
  return __all_sync(ALL_LANES, lane >= blockDim.x / WARP || of_warp[lane]);
}

// Its filter, its first tap, and the source's channel that it meets. Filters and channels count from a tile's first.
struct Term {
  int filter, tap, source;
};

// Tap k of result j lies on position (j * STRIDE + k * DILATION - left) / UPSAMPLING of the source, where that is a
// whole number. A group of channels has FAN_IN in the source, FAN_OUT in the result, and a filter for each pair.
template <int TAPS_, int STRIDE_, int UPSAMPLING_, int DILATION_, int FAN_IN_, int FAN_OUT_, Boundary BOUNDARY_,
          typename SourceOrder_, typename ResultOrder_>
struct Sweep {
  static constexpr int TAPS = TAPS_, STRIDE = STRIDE_, UPSAMPLING = UPSAMPLING_, DILATION = DILATION_;
  static constexpr int FAN_IN = FAN_IN_, FAN_OUT = FAN_OUT_;
  static constexpr Boundary BOUNDARY = BOUNDARY_;
  using SourceOrder = SourceOrder_;
  using ResultOrder = ResultOrder_;
  static_assert((STRIDE == 1 || UPSAMPLING == 1) && (FAN_IN == 1 || FAN_OUT == 1), "a convolution or its transpose");

  static constexpr bool CHANNELS_LAST = ResultOrder::CHANNELS_LAST;
  static constexpr int PERIOD = STRIDE * UPSAMPLING / common_divisor(STRIDE * UPSAMPLING, DILATION);
  static constexpr int RESULT_STEP = PERIOD * DILATION / STRIDE, SOURCE_STEP = PERIOD * DILATION / UPSAMPLING;
  static constexpr int TERMS = min_of(PERIOD, TAPS);        // Of one filter.
  static constexpr int TERM_TAPS = ceil_div(TAPS, PERIOD);  // The later terms may have one fewer.
  static constexpr int TERMS_A_FILTER = UPSAMPLING > 1 ? 1 : TERMS, TERMS_A_RESULT = FAN_IN * TERMS_A_FILTER;

  static HT_INLINE Term term(int first_tap, unsigned channel, unsigned number) {
    const unsigned filter = channel * FAN_IN + number / TERMS_A_FILTER;
    return {int(filter), int(first_tap + number % TERMS_A_FILTER), int(filter / FAN_OUT)};
  }
};

struct Tiles {
  Staging source, result;
  int batch, groups;
  int left, left_phases;               // The padding is left * phases + left_phases.
  int w_channel, w_tap, bias_channel;  // Every offset in the weight and the bias fits 32 bits.
  int tile_batches, tile_groups, tile_positions;
  int run;                 // Results in a run.
  int extra_offset;        // Where a core's own shared memory starts.
  unsigned count;          // Tiles for one set of channels.
  Divisor pieces, phases;  // Tiles along a phase of a row, and phases.
  Divisor splits;          // Groups that share a channel of the source. If several do, a tile has one group.
  Divisor channel_sets;
  Divisor runs, channels;  // In a full tile: runs that follow each other, and the result's channels.
};

// Elements of shared memory that are PITCH apart. Those outside [from, to) count as zeros, and are never read.
template <typename T, int PITCH>
struct Line {
  T* first;
  int from, to;

  // From positions `at`, `at + STEP` and so on, of a row that has `count`.
  template <int STEP>
  static HT_INLINE Line along(T* row, int at, int count) {
    const auto steps_to = [](int distance) { return int(unsigned(max(distance, 0) + STEP - 1) / STEP); };
    return {row + at * (PITCH / STEP), steps_to(-at), steps_to(count - at)};
  }

  HT_INLINE T& operator[](int i) const { return first[i * PITCH]; }

  // Bit i says whether element `start + i` exists. Testing a bit is cheaper than two comparisons.
  HT_INLINE unsigned presence(int start) const {
    const auto low_bits = [](int count) { return __funnelshift_lc(~0u, 0, max(count, 0)); };
    return low_bits(to - start) & ~low_bits(from - start);
  }

  // For a line with no padding in front.
  HT_INLINE unsigned leading_presence() const { return __funnelshift_lc(~0u, 0, to); }

  // With the bits of presence(start). With channels last, N neighbouring channels can go together.
  template <int N = 1>
  HT_INLINE Pack<T, N> read(int start, int i, unsigned present) const {
    return Pack<T, N>::load_shared_if(present & 1u << i, first + start * PITCH, i * PITCH);
  }

  // The same where `i` is known at compile time, and so are the few calls of presence that remain.
  template <int N = 1>
  HT_INLINE Pack<T, N> read(int i) const {
    return read<N>(i / 32 * 32, i % 32, presence(i / 32 * 32));
  }

  template <int N>
  HT_INLINE void write(int i, unsigned present, const sum_t<T> (&values)[N]) const {
    Pack<T, N>::rounded(values).store_shared_if(present & 1u << i, first, i * PITCH);
  }
};

// Where a run starts in its tile.
struct Run {
  int batch, position;
};

template <typename T, typename S>
struct Tile {
  const Tiles& tiles;
  Box<T, typename S::SourceOrder> source;
  Box<T, typename S::ResultOrder> result;
  int first_group, first_position;  // The second is the source's, and counts every phase.
  int groups;
  int samples;  // Positions of the source's box up to the last window's end, with any that a boundary repeats.
  int origin;   // Where the first result's first tap lies in that box, times UPSAMPLING.

  // `index` counts the tiles of one set of channels. Windows start `first_tap` taps into the filter.
  HT_INLINE Tile(const Tiles& t, unsigned channel_set, unsigned index, int first_tap = 0)
      : tiles(t), source{t.source}, result{t.result} {
    const int phases = S::CHANNELS_LAST ? t.phases.value : 1, phase = S::CHANNELS_LAST ? t.phases.pop(index) : 0;
    const int first_result = t.pieces.pop(index) * t.tile_positions, batch = index * t.tile_batches;
    first_group = channel_set * t.tile_groups;
    groups = min(t.groups - first_group, t.tile_groups);
    const auto locate = [&](auto& box, unsigned group, int fan, int position) {
      const Staging& array = box.array;
      box.start = unsigned(batch) * array.batch + group * fan * array.channel + position * array.step;
      box.step = unsigned(phases) * array.step;
      box.batches = min(t.batch - batch, t.tile_batches);
      box.channels = groups * fan;
    };
    const auto length_of = [](const Staging& array, int own_phase) {
      return array.length + (S::CHANNELS_LAST && own_phase < array.longer_phases);
    };
    locate(result, first_group, S::FAN_OUT, first_result * phases + phase);
    result.from = 0;
    result.to = min(length_of(t.result, phase) - first_result, t.tile_positions);

    const bool wraps = S::CHANNELS_LAST && phase < t.left_phases;
    const int source_phase = S::CHANNELS_LAST ? phase - t.left_phases + (wraps ? phases : 0) : 0;
    const int length = length_of(t.source, source_phase);
    const int low = first_result * S::STRIDE + first_tap * S::DILATION - t.left - wraps;
    int first = low, end = low + (result.to - 1) * S::STRIDE + (S::TAPS - 1) * S::DILATION + 1;
    const bool is_whole = !S::CHANNELS_LAST && t.source.is_joined;
    if constexpr (S::BOUNDARY == Boundary::ZEROS) {
      first = is_whole ? 0 : ceil_div(unsigned(max(first, 0)), S::UPSAMPLING);
      end = min(int(ceil_div(unsigned(max(end, 0)), S::UPSAMPLING)), length);
    }
    samples = max(end - first, 0);
    origin = samples ? low - first * S::UPSAMPLING : 0;  // Far into the padding, addresses could overflow.
    first_position = first * phases + source_phase;
    locate(source, t.splits.divide(first_group), S::FAN_IN, first_position);
    source.from = S::BOUNDARY == Boundary::ZEROS ? 0 : min(max(-first, 0), samples);
    source.to = S::BOUNDARY == Boundary::ZEROS ? samples : min(max(length - first, source.from), samples);
    if (is_whole) source.to = length;
  }

  // Starts to load the source's box, and with WITH_RESULTS the result's.
  template <bool WITH_RESULTS>
  HT_INLINE void load(unsigned char* memory, const T* sources, const T* results) {
    source.place(memory, sources);
    result.place(memory, results);
    source.load(sources);
    if constexpr (WITH_RESULTS) result.load(results);
    if constexpr (S::BOUNDARY != Boundary::ZEROS) load_padding(sources);
  }

  // Runs are numbered by their first position modulo RESULT_STEP, then along the row, then by batch.
  HT_INLINE int runs() const { return S::RESULT_STEP * tiles.runs.value * result.batches; }

  HT_INLINE Run run(unsigned index) const { return run(index % S::RESULT_STEP, index / S::RESULT_STEP); }

  HT_INLINE Run run(int residue, unsigned index) const {
    const int along = tiles.runs.pop(index);
    return {int(index), residue + along * tiles.run * S::RESULT_STEP};
  }

  // Every EVERY-th of a run's results, from number `skipped` on. A run outside the tile has none.
  template <int EVERY = 1>
  HT_INLINE auto results(Run run, int channel, int skipped = 0) const {
    constexpr int STEP = EVERY * S::RESULT_STEP;
    const int end = run.batch < result.batches ? min(result.to, run.position + tiles.run * S::RESULT_STEP) : 0;
    return Line<T, STEP * S::ResultOrder::PITCH>::template along<STEP>(result.row(run.batch, channel),
                                                                       run.position + skipped * S::RESULT_STEP, end);
  }

  // Likewise, of the line for the term that starts with `tap`.
  template <int EVERY = 1>
  HT_INLINE auto line(Run run, int channel, int tap, int skipped = 0) const {
    constexpr int STEP = EVERY * S::SOURCE_STEP;
    const int at = (origin + run.position * S::STRIDE + tap * S::DILATION) / S::UPSAMPLING + skipped * S::SOURCE_STEP;
    return Line<T, STEP * S::SourceOrder::PITCH>::template along<STEP>(source.row(run.batch, channel), at,
                                                                       run.batch < source.batches ? samples : 0);
  }

  // That of the first term of a result. After upsampling at most one term lands on samples, and -1 stands for none.
  HT_INLINE int first_tap(int position) const {
    int first = S::UPSAMPLING > 1 ? -1 : 0;
#pragma unroll 8
    for (int tap = 0; tap < S::TERMS && S::UPSAMPLING > 1; tap++)
      if ((origin + position + tap * S::DILATION) % S::UPSAMPLING == 0) first = tap;
    return first;
  }

  // In a circle, from number `start`.
  template <typename Visit>
  HT_INLINE void for_each_term(int position, int channel, Visit visit, unsigned start = 0) const {
    const int first = first_tap(position);
    if (first >= 0)
      repeat<S::TERMS_A_RESULT>(
          [&](int number) { visit(S::term(first, channel, (start + number) % S::TERMS_A_RESULT)); });
  }

 private:
  HT_INLINE void load_padding(const T* sources) const {
    // The vectors that cover a row reach into its padding.
    wait_for_copies();
    __syncthreads();
    const Staging& array = source.array;
    const int phases = tiles.phases.value, length = array.length * phases + array.longer_phases;
    const unsigned inside = source.to - source.from, outside = samples - inside, channels = source.channels;
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < source.batches * channels * outside; i += blockDim.x) {
      const unsigned channel = (S::CHANNELS_LAST ? i : i / outside) % channels, batch = i / (channels * outside);
      const unsigned own = (S::CHANNELS_LAST ? i / channels : i) % outside, at = own < source.from ? own : own + inside;
      const i64 repeated = repeated_position<S::BOUNDARY>(first_position + int(at) * phases, length) - first_position;
      source.row(batch, channel)[at * S::SourceOrder::PITCH] =
          sources[source.start + batch * array.batch + channel * array.channel + repeated * array.step];
    }
  }
};

// A tile's filters and biases in global memory.
template <typename C, typename S>
struct Filters {
  const typename C::Weight* w;
  const typename C::Bias* biases;
  const Tiles& tiles;
  int first_group;

  HT_INLINE typename C::Weight weight(int filter, int tap) const {
    return w[(first_group * S::FAN_IN * S::FAN_OUT + filter) * tiles.w_channel + tap * tiles.w_tap];
  }

  HT_INLINE typename C::Bias bias(int channel) const {
    return biases ? biases[(first_group * S::FAN_OUT + channel) * tiles.bias_channel] : narrow<typename C::Bias>(0);
  }
};

// Two 16-bit elements as a tensor core takes them: element `which` of each pack.
template <typename T, int N>
HT_INLINE unsigned pair_of(Pack<T, N> low, Pack<T, N> high, int which = 0) {
  return __byte_perm(low.word[0], high.word[0], which ? 0x7632 : 0x5410);
}

}  // namespace halotile
