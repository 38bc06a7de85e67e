// From the threads' sums to a tile of y. Every thread of the block makes these calls, with or without an item.
#pragma once
#include "ops/filters/kernels/halo.cuh"

namespace halotile {

// After a slide, even a product with 1 pays: it lets the sums leave the aligned registers that a wide store needs.
// There each would share a register bank with its samples.
template <typename F, bool EVEN_BY_ONE, int RUNS>
HT_INLINE void divide_all(Run<typename F::Sum> (&sums)[RUNS], const Filtering<F::AXES>& g) {
  using Sum = typename F::Sum;
  constexpr int V = VECTOR<Sum>;
  if (g.divisor != 1) {
#pragma unroll
    for (int i = 0; i < RUNS * V; i++) sums[i / V].at[i % V] = divided(sums[i / V].at[i % V], g);
  } else if constexpr (EVEN_BY_ONE && is_same<Sum, float>) {
#pragma unroll
    for (int i = 0; i < RUNS * V; i++) sums[i / V].at[i % V] *= float(g.reciprocal);
  }
}

template <typename F, int N>
HT_INLINE void store_run(typename F::Y* target, const Run<typename F::Sum, N>& sums, const Filtering<F::AXES>& g) {
  using Y = typename F::Y;
  Run<Y, N> results;
#pragma unroll
  for (int i = 0; i < N; i++) results.at[i] = result_of<F>(sums.at[i], g);
  if constexpr (N > 1 && sizeof(results) <= 16) {
    Pack<Y, N> words;
    memcpy(&words, &results, sizeof(results));
    words.store_global(target);
  } else {
    *reinterpret_cast<Run<Y, N>*>(target) = results;
  }
}

template <typename F, typename Lines>
HT_INLINE void store_lines(const Tile<F>& tile, typename F::Y* y, const Lines& lines) {
  using Sum = typename F::Sum;
  constexpr int V = VECTOR<Sum>;
  const Area& area = tile.tiles.tile;
  const auto put = [&](auto* target, const auto& run) { store_run<F>(target, run, tile.g); };
  const int columns = tile.outputs[COLUMNS], high = area.in_runs ? columns / V * V : columns;
  const auto element = [&](unsigned column) { return y + column * tile.tiles.y_column; };
  tile.share_out(area, y, element, 0, high,
                 [&](const auto& pieces, int first) { pieces.store(lines, first, area.at_once, put); });
  if (high < columns) {  // The row ends within a run.
    const int column = high + threadIdx.x % V;
    Pieces<typename F::Y, Sum, 1, 1> pieces;
    pieces.set(0, column < columns, y + column, in_shared<Sum>(0) + column);
    pieces.store(lines, threadIdx.x / V, blockDim.x / V, put);
  }
}

// For sums that the block has put in shared memory, so that neighbouring threads write neighbouring outputs.
template <typename F>
HT_INLINE void store_from_shared(const Tile<F>& tile, typename F::Y* y) {
  constexpr i64 SIZE = sizeof(*y);
  const Area& area = tile.tiles.tile;
  const bool is_even = area.lines == area.rows.value;
  if (!is_even) {
    tile.write_table(area, [&](int row, int plane) {
      const bool exists = row < tile.outputs[ROWS] && plane < tile.outputs[PLANES];
      return exists ? tile.offset(0, row, plane) * SIZE : NOWHERE;
    });
  }
  __syncthreads();
  if (!is_even) return store_lines(tile, y, tile.listed(area));
  store_lines(
      tile, y,
      EvenLines{tile.offset(0, 0, 0) * SIZE, tile.g.axis[ROWS].y * SIZE, tile.outputs[ROWS], tile.tiles.pitch * 16});
}

// An item's runs start at `first_run` of the tile, and are `apart`.
template <typename F, int RUNS>
HT_INLINE void store_through_shared(const Tile<F>& tile, typename F::Y* y, const Item& item,
                                    const Run<typename F::Sum> (&sums)[RUNS], int first_run, int apart) {
  __syncthreads();
  if (item.plane < tile.outputs[PLANES]) {
#pragma unroll
    for (int i = 0; i < RUNS; i++) in_shared<Run<typename F::Sum>>(0)[first_run + i * apart] = sums[i];
  }
  store_from_shared(tile, y);
}

// For items that are one run wide, and so side by side in y.
template <typename F, int HEIGHT>
HT_INLINE void store_tall_items(const Tile<F>& tile, typename F::Y* y, const Item& item,
                                const Run<typename F::Sum> (&sums)[HEIGHT]) {
  constexpr int V = VECTOR<typename F::Sum>;
  const Tiles<F::AXES>& tiles = tile.tiles;
  const int row = item.row * HEIGHT;
  if (!tiles.tile.in_runs || tile.outputs[COLUMNS] % V) {
    const int line = item.plane * tiles.tile.rows.value + row;
    store_through_shared(tile, y, item, sums, line * tiles.pitch + item.column, tiles.pitch);
  } else if (item.column * V < tile.outputs[COLUMNS] && item.plane < tile.outputs[PLANES]) {
    y += tile.offset(item.column * V, row, item.plane);
#pragma unroll
    for (int i = 0; i < HEIGHT; i++, y += tile.g.axis[ROWS].y) {
      if (row + i < tile.outputs[ROWS]) store_run<F>(y, sums[i], tile.g);
    }
  }
}

}  // namespace halotile
