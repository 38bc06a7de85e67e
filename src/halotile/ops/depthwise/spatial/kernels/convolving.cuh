// What the two cores of box_convolve share: the filters, the order of their taps, and the last step.
#pragma once
#include "ops/depthwise/spatial/kernels/products.cuh"

namespace halotile {

// In shared memory.
struct FilterRoom {
  int filters_at, biases_at;
};

template <int N>
struct Count {
  static constexpr int VALUE = N;
};

// A block's task: one channel's items, from `first_item` on. The tap rows are taken CHUNK at a time, to bound the
// registers and the code. With TIMES_SLOPE, the result's box holds a gradient, to be taken back through the activation.
template <typename C, typename S, int CHUNK, bool TIMES_SLOPE>
struct Convolving {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  using Rows = typename S::Rows;
  using Columns = typename S::Columns;
  static constexpr int TAP_ROWS = S::Planes::TAPS * Rows::TAPS;  // Of a filter, in all its planes.
  static_assert(CHUNK == Rows::TAPS || CHUNK % Rows::UPSAMPLING == 0, "all chunks meet the rows alike");

  const Tiles& tiles;
  const Box &from, &to;
  const Filters& filters;
  FilterRoom room;
  const typename C::Weight* weights;
  int first_channel;

  // `filter` counts from the group's first.
  HT_INLINE Sum weight(int filter, int tap_row, int tap) const {
    return widen(weights[filters.offset<S>(first_channel * S::FAN_IN + filter, tap_row, tap)]);
  }

  HT_INLINE void stage_biases(const typename C::Bias* bias, int channels) const {
    for (int channel = threadIdx.x; channel < channels; channel += blockDim.x)
      bias_of(channel) = bias ? Sum(widen(bias[(first_channel + channel) * filters.bias_step])) : 0;
  }

  HT_INLINE Sum& bias_of(int channel) const { return shared_at<Sum>(room.biases_at)[channel]; }

  // Calls visit(source, filter, first tap row, Count<tap rows>) for all that adds to an item.
  template <int AT_ONCE = CHUNK, typename Visit>
  HT_INLINE void for_each_chunk(const Item<T, S>& item, int channel, Visit visit) const {
    constexpr int REST = Rows::TAPS % AT_ONCE, WHOLE = Rows::TAPS - REST;
#pragma unroll 1
    for (int member = 0; member < S::FAN_IN; member++) {
      const int filter = channel * S::FAN_IN + member;
#pragma unroll 1
      for (int plane = 0; plane < S::Planes::TAPS; plane++) {
        const View<T> source = item.sources(from, tiles.fan_out.divide(filter), plane);
        const auto from_tap_row = [&](int first, auto count) {
          visit(source.moved(first * Rows::DILATION / Rows::UPSAMPLING), filter, plane * Rows::TAPS + first, count);
        };
#pragma unroll 1
        for (int first = 0; first < WHOLE; first += AT_ONCE) from_tap_row(first, Count<AT_ONCE>());
        if constexpr (REST) from_tap_row(WHOLE, Count<REST>());
      }
    }
  }

  // `at` is the place of N adjacent results in their box.
  template <int N>
  static HT_INLINE void finish(Sum (&sums)[N], int at) {
    Pack<T, N> outer{};
    if constexpr (TIMES_SLOPE) outer = Pack<T, N>::load(shared_at<T>(at));
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = TIMES_SLOPE ? outer[i] * C::slope(sums[i]) : C::activate(sums[i]);
    Pack<T, N>::rounded(sums).store_shared(shared_at<T>(at));
  }
};

}  // namespace halotile
