// A core of box_convolve, on tensor cores, for 16-bit samples. A warp takes 16 items.
//
// A row of taps is a Toeplitz matrix, from source columns to result columns. The 16 items' source rows times that add
// to their result rows. A lane's words of the matrix are pairs of taps, so each tap row is staged as a *band* of such
// pairs, one for each distance from the first tap.
//
// A weight of another type than the samples' is split into three pieces, each SCALE times finer than the last, which
// hold every bit of a float32. The finest is summed first, and the sums are scaled down before each of the others.
//
// A zero of the matrix times an infinity is a NaN in a result whose window holds no such value. So a warp that finds a
// NaN works its items out again, by the plain formula.
#pragma once
#include "ops/depthwise/spatial/kernels/convolving.cuh"

namespace halotile {

template <typename C, typename S, int CHUNK, bool TIMES_SLOPE>
struct ConvolveByMma : Convolving<C, S, CHUNK, TIMES_SLOPE> {
  using Base = Convolving<C, S, CHUNK, TIMES_SLOPE>;
  using T = typename C::Element;
  using Columns = typename S::Columns;
  using B = Blocks<T, S>;
  static constexpr int ITEMS = B::ITEMS, STRIPS = S::WIDTH / 8, UP = Columns::UPSAMPLING;
  static constexpr int PIECES = is_same<T, typename C::Weight> ? 1 : 3;
  static constexpr float SCALE = is_same<T, __half> ? 0x1p11f : 0x1p8f;
  static constexpr int ENTRIES = Columns::SPAN + UP + 1;  // Entry e is at the distance e - UP. The last is zeros.
  static constexpr int FILTER_BYTES = PIECES * Base::TAP_ROWS * ENTRIES * 4;

  using Sums = float[S::HEIGHT][STRIPS][4];

  HT_INLINE unsigned* band_of(int filter, int piece, int tap_row) const {
    return shared_at<unsigned>(this->room.filters_at + filter * FILTER_BYTES) +
           (piece * Base::TAP_ROWS + tap_row) * ENTRIES;
  }

  HT_INLINE void stage_filters(int count) const {
    constexpr int ROWS = Base::TAP_ROWS;
    const auto read = [&](unsigned i) {
      const auto at = [&](int distance) {
        const bool is_tap = Columns::is_tap(distance);
        const float value =
            this->weight(i / ENTRIES / ROWS, i / ENTRIES % ROWS, is_tap ? distance / Columns::DILATION : 0);
        return is_tap ? value : 0;
      };
      return float2{at(int(i % ENTRIES) - UP), at(i % ENTRIES)};
    };
    stage_in_batches(count * ROWS * ENTRIES, read, [&](unsigned i, float2 taps) {
      float rests[2] = {taps.x, taps.y};
#pragma unroll
      for (int piece = 0; piece < PIECES; piece++) {
        const auto pair = Pack<T, 2>::rounded(rests);
        band_of(i / (ROWS * ENTRIES), piece, 0)[i % (ROWS * ENTRIES)] = pair.word[0];
#pragma unroll
        for (int half = 0; half < 2; half++) rests[half] = (rests[half] - pair[half]) * SCALE;
      }
    });
  }

  HT_INLINE void run(const Tile& tile, int channel, int first_item) const {
    const int lane = threadIdx.x % WARP;
    const Item<T, S> item(this->tiles, tile, first_item + lane % ITEMS);
    const float bias = this->bias_of(channel);
    Sums sums;
    for_each_sum(sums, [&](float& sum) { sum = PIECES == 1 ? bias : 0; });
#pragma unroll 1
    for (int piece = PIECES - 1; piece >= 0; piece--) {
      this->for_each_chunk(item, channel, [&](const View<T>& source, int filter, int first, auto count) {
        multiply<count.VALUE>(sums, source, band_of(filter, piece, first));
      });
      if constexpr (PIECES > 1) for_each_sum(sums, [&](float& sum) { sum = piece ? sum * (1 / SCALE) : sum + bias; });
    }

    bool has_nan = false;
#pragma unroll
    for (int i = 0; i < S::HEIGHT * STRIPS * 2; i++)
      has_nan |= is_either_nan(sums[i / 2 / STRIPS][i / 2 % STRIPS] + i % 2 * 2);
    if (__any_sync(ALL_LANES, has_nan)) return run_plainly(item, channel, bias);

    const View<T> results = item.results(this->to, channel);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int at = __shfl_sync(ALL_LANES, item.is_real ? results.at : -1, lane / 4 + 8 * half);
      if (at < 0) continue;
#pragma unroll
      for (int i = 0; i < S::HEIGHT * STRIPS; i++) {
        const int row = i / STRIPS, strip = i % STRIPS;
        float pair[2] = {sums[row][strip][2 * half], sums[row][strip][2 * half + 1]};
        Base::finish(pair, at + row * results.pitch + 16 * strip + 4 * (lane % 4));
      }
    }
  }

 private:
  // One instruction.
  static HT_INLINE bool is_either_nan(const float* pair) {
    int found;
    asm("{ .reg .pred p; setp.nan.f32 p, %1, %2; selp.b32 %0, 1, 0, p; }" : "=r"(found) : "f"(pair[0]), "f"(pair[1]));
    return found;
  }

  template <typename Visit>
  static HT_INLINE void for_each_sum(Sums& sums, Visit visit) {
#pragma unroll
    for (int i = 0; i < S::HEIGHT * STRIPS * 4; i++) visit(sums[i / 4 / STRIPS][i / 4 % STRIPS][i % 4]);
  }

  template <int TAP_ROWS>
  static HT_INLINE void multiply(Sums& sums, const View<T>& source, const unsigned* bands) {
    const int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    unsigned toeplitz[TAP_ROWS][STRIPS][2 * B::PAIRS];
#pragma unroll
    for (int i = 0; i < STRIPS * B::COUNT; i++) {
      const int strip = i / B::COUNT, block = i % B::COUNT;
      const unsigned entry =
          min(unsigned(Columns::distance(8 * strip + g, B::column_in(block, 2 * t)) + UP), ENTRIES - 1u);
#pragma unroll
      for (int tap_row = 0; tap_row < TAP_ROWS; tap_row++)
        toeplitz[tap_row][strip][block] = bands[tap_row * ENTRIES + entry];
    }
    for_each_matrix<T, S, TAP_ROWS, false>(source, [&](int row, int tap_row, const B& blocks) {
#pragma unroll
      for (int i = 0; i < STRIPS * B::PAIRS; i++) {
        const int strip = i % STRIPS, block = i / STRIPS * 2;
        const unsigned* taps = toeplitz[tap_row][strip];
        const bool first = B::joins(block, strip), second = B::joins(block + 1, strip);
        if (first && second) {
          mma_16x8x16<T>(sums[row][strip], blocks.words[block], taps + block);
        } else if (first || second) {
          mma_16x8x8<T>(sums[row][strip], blocks.words[block + second], taps[block + second]);
        }
      }
    });
  }

  // The two lanes that hold an item share its results.
  HT_INLINE void run_plainly(const Item<T, S>& item, int channel, float bias) const {
    const View<T> results = item.results(this->to, channel);
#pragma unroll 1
    for (int i = threadIdx.x % WARP / ITEMS; i < S::HEIGHT * S::WIDTH && item.is_real; i += 2) {
      const int row = i / S::WIDTH, column = i % S::WIDTH;
      float sum[1] = {bias};
      this->template for_each_chunk<S::Rows::TAPS>(
          item, channel, [&](const View<T>& source, int filter, int first, auto) {
#pragma unroll 1
            for (int k = 0; k < S::Rows::TAPS * Columns::TAPS; k++) {
              const int tap_row = k / Columns::TAPS, tap = k % Columns::TAPS;
              const int down = S::Rows::source_of(row, tap_row), on = Columns::source_of(column, tap);
              if (down < 0 || on < 0) continue;
              sum[0] += widen(source.vector(down, on / 8)[on % 8]) * this->weight(filter, first + tap_row, tap);
            }
          });
      Base::finish(sum, results.at + row * results.pitch + 2 * column);
    }
  }
};

}  // namespace halotile
