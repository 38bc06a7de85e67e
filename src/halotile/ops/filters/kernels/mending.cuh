// A tile multiplies every tap by every sample. That makes a NaN of two terms that should not exist: an infinite tap on
// padding of "zeros", and a tap of 0 that is to be skipped on a sample that is not finite. Only if the filter has such
// a tap are the outputs that are not finite worked out again.
#pragma once
#include "ops/filters/kernels/halo.cuh"

namespace halotile {

// One output by the formula, for any rank. It is slow, but stops at the first NaN.
template <typename F>
HT_INLINE typename F::Sum careful_sum(const typename F::X* x, const typename F::H* h, const Filtering<F::AXES>& g,
                                      const i64 (&place)[F::AXES]) {
  using Sum = typename F::Sum;
  const FilterAxis& columns = g.axis[COLUMNS];
  i64 lines = 1;
#pragma unroll
  for (int a = ROWS; a < F::AXES; a++) lines *= g.axis[a].taps;

  Sum total{};
#pragma unroll 1
  for (i64 line = 0; line < lines && !is_nan(total); line++) {
    const auto* samples = x;
    const auto* taps = h;
    bool is_fill = false, is_dropped = false;
    i64 rest = line;
#pragma unroll
    for (int a = ROWS; a < F::AXES; a++) {
      const i64 k = pop(rest, g.axis[a].taps), at = g.axis[a].position(place[a], k);
      is_fill |= at < 0, is_dropped |= at < 0 && g.axis[a].drops_padding();
      samples += at * g.axis[a].x, taps += k * g.axis[a].h;
    }
    Sum sum{};
#pragma unroll 1
    for (i64 k = 0; k < columns.taps && !is_dropped; k++) {
      const auto tap = read_tap<F>(taps + k * columns.h, g);
      const i64 at = columns.position(place[COLUMNS], k);
      if (is_skipped<F>(tap, g) || (at < 0 && columns.drops_padding())) continue;
      sum += (is_fill || at < 0 ? fill_of<F>(g) : convert<Sum>(samples[at * columns.x])) * tap;
    }
    total += sum;
  }
  return total;
}

template <typename F>
__device__ __noinline__ void mend_tile(const typename F::X* x, const typename F::H* h, typename F::Y* y,
                                       const Filtering<F::AXES>& g, const Tiles<F::AXES>& tiles) {
  const Tile<F> tile(g, tiles);
  const int* outputs = tile.outputs;
#pragma unroll 1
  for (int number = threadIdx.x; number < outputs[COLUMNS] * outputs[ROWS] * outputs[PLANES]; number += blockDim.x) {
    const int column = number % outputs[COLUMNS], line = number / outputs[COLUMNS];
    const int row = line % outputs[ROWS], plane = line / outputs[ROWS];
    auto& result = y[tile.offset(column, row, plane)];
    if (is_finite(convert<typename F::Sum>(result))) continue;
    i64 place[F::AXES];
#pragma unroll
    for (int a = 0; a < F::AXES; a++) place[a] = tile.first[a];
    place[COLUMNS] += column, place[ROWS] += row, place[PLANES] += plane;
    const i64 channel = pop(place[COLUMNS], tiles.channels.value);
    result = finished<F>(careful_sum<F>(x + channel * tiles.x_channel, tile.filter(h), g, place), g);
  }
}

template <typename F>
struct Mending {
  using Sum = typename F::Sum;
  const Tile<F>& tile;
  bool has_odd_tap = false;

  HT_INLINE void see(typename F::Tap tap) { has_odd_tap |= !is_finite(tap) || is_skipped<F>(tap, tile.g); }

  // For the whole block, once the tile is stored.
  template <int RUNS>
  HT_INLINE void finish(const typename F::X* x, const typename F::H* h, typename F::Y* y,
                        const Run<Sum> (&sums)[RUNS]) const {
    if constexpr (!is_integer<typename F::Y>) {
      if (!tile.tiles.may_mend || !__syncthreads_or(has_odd_tap)) return;
      Sum all{};
#pragma unroll
      for (int i = 0; i < RUNS * VECTOR<Sum>; i++) all += sums[i / VECTOR<Sum>].at[i % VECTOR<Sum>];
      if (__syncthreads_or(!is_finite(all))) mend_tile<F>(x, h, y, tile.g, tile.tiles);
    }
  }
};

}  // namespace halotile
