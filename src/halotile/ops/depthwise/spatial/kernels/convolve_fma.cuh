// A core of box_convolve, by fused multiply-adds, for any type. A thread takes an item.
#pragma once
#include "ops/depthwise/spatial/kernels/convolving.cuh"

namespace halotile {

template <typename C, typename S, int CHUNK, bool TIMES_SLOPE>
struct ConvolveByFma : Convolving<C, S, CHUNK, TIMES_SLOPE> {
  using Base = Convolving<C, S, CHUNK, TIMES_SLOPE>;
  using T = typename C::Element;
  using Sum = typename C::Sum;
  static constexpr int ITEMS = WARP, V = VECTOR<T>, TAPS = S::Columns::TAPS;

  static constexpr int PITCH = round_up(TAPS, VECTOR<Sum>), FILTER_BYTES = Base::TAP_ROWS * PITCH * sizeof(Sum);
  using TapRow = Pack<Sum, PITCH>;

  HT_INLINE Sum* filter_at(int filter) const { return shared_at<Sum>(this->room.filters_at + filter * FILTER_BYTES); }

  HT_INLINE void stage_filters(int count) const {
    constexpr unsigned ROWS = Base::TAP_ROWS;
    stage_in_batches(
        count * ROWS * PITCH,
        [&](unsigned i) { return this->weight(i / PITCH / ROWS, i / PITCH % ROWS, min(i % PITCH, TAPS - 1)); },
        [&](unsigned i, Sum weight) { filter_at(0)[i] = weight; });
  }

  HT_INLINE void run(const Tile& tile, int channel, int first_item) const {
    const Item<T, S> item(this->tiles, tile, first_item + threadIdx.x % WARP);
    if (!item.is_real) return;
    Sum sums[S::HEIGHT][S::WIDTH / V][V];
    const Sum bias = this->bias_of(channel);
#pragma unroll
    for (int i = 0; i < S::HEIGHT * S::WIDTH; i++) sums[i / S::WIDTH][i % S::WIDTH / V][i % V] = bias;

    this->for_each_chunk(item, channel, [&](const View<T>& source, int filter, int first, auto count) {
      TapRow rows[count.VALUE];
#pragma unroll
      for (int i = 0; i < count.VALUE; i++) rows[i] = TapRow::load(filter_at(filter) + (first + i) * PITCH);
      for_each_product<T, S, count.VALUE>(source, [&](int row, int column, int tap_row, int tap, Sum sample) {
        sums[row][column / V][column % V] += sample * rows[tap_row][tap];
      });
    });

    const View<T> results = item.results(this->to, channel);
#pragma unroll
    for (int row = 0; row < S::HEIGHT; row++) {
#pragma unroll
      for (int i = 0; i < S::WIDTH / V; i++) Base::finish(sums[row][i], results.at + row * results.pitch + 16 * i);
    }
  }
};

}  // namespace halotile
