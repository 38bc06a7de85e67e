// From the threads' sums to a tile of y. Every thread of the block makes these calls, with or without an item.
#pragma once
#include "ops/filters/kernels/halo.cuh"

namespace halotile {

template <typename F, int RUNS>
HT_INLINE void divide_all(Run<typename F::Sum> (&sums)[RUNS], const Filtering<F::AXES>& g) {
  constexpr int V = VECTOR<typename F::Sum>;
  if (g.divisor == 1) return;
#pragma unroll
  for (int i = 0; i < RUNS * V; i++) sums[i / V].at[i % V] = divided(sums[i / V].at[i % V], g);
}

template <typename F>
HT_INLINE void store_run(typename F::Y* target, const Run<typename F::Sum>& sums, const Filtering<F::AXES>& g) {
  using Y = typename F::Y;
  constexpr int V = VECTOR<typename F::Sum>;
  Run<Y, V> results;
#pragma unroll
  for (int i = 0; i < V; i++) results.at[i] = result_of<F>(sums.at[i], g);
  if constexpr (sizeof(results) <= 16) {
    Pack<Y, V> words;
    memcpy(&words, &results, sizeof(results));
    words.store_global(target);
  } else {
    *reinterpret_cast<Run<Y, V>*>(target) = results;
  }
}

// An item's runs start at `first_run` of the tile, and are `apart`. They pass through the box's memory, so that
// neighbouring threads write neighbouring outputs.
template <typename F, int RUNS>
HT_INLINE void store_through_shared(const Tile<F>& tile, typename F::Y* y, const Run<typename F::Sum> (&sums)[RUNS],
                                    int first_run, int apart) {
  using Sum = typename F::Sum;
  constexpr int V = VECTOR<Sum>;
  const Tiles<F::AXES>& tiles = tile.tiles;
  Run<Sum>* const staged = in_shared<Run<Sum>>(0);
  __syncthreads();
  if (threadIdx.x < tiles.items) {
#pragma unroll
    for (int i = 0; i < RUNS; i++) staged[first_run + i * apart] = sums[i];
  }
  __syncthreads();

  y = tile.corner(y);
  const int runs = tiles.tile_runs.value, columns = tile.outputs[COLUMNS];
#pragma unroll 1
  for (unsigned slot = threadIdx.x; slot < tiles.tile_lines * runs; slot += blockDim.x) {
    unsigned line = slot;
    const int run = tiles.tile_runs.pop(line);
    unsigned plane = line;
    const int row = tiles.tile_rows.pop(plane);
    if (row >= tile.outputs[ROWS] || plane >= tile.outputs[PLANES]) continue;
    typename F::Y* target = y + row * tile.g.axis[ROWS].y + plane * tile.g.axis[PLANES].y;
    const Run<Sum>* source = staged + line * tiles.pitch;
    if (tiles.y_in_runs && run * V + V <= columns) {
      store_run<F>(target + run * V, source[run], tile.g);
      continue;
    }
#pragma unroll
    for (int i = 0; i < V; i++) {
      const int column = tiles.y_in_runs ? run * V + i : run + i * runs;
      const Sum* sum = reinterpret_cast<const Sum*>(source) + column;
      if (column < columns) target[column * tiles.y_column] = result_of<F>(*sum, tile.g);
    }
  }
}

// For items that are one run wide, and so side by side in y.
template <typename F, int HEIGHT>
HT_INLINE void store_tall_items(const Tile<F>& tile, typename F::Y* y, const Item& item,
                                Run<typename F::Sum> (&sums)[HEIGHT]) {
  constexpr int V = VECTOR<typename F::Sum>;
  const Tiles<F::AXES>& tiles = tile.tiles;
  const int row = item.row * HEIGHT;
  divide_all<F>(sums, tile.g);
  if (!tiles.y_in_runs || tile.outputs[COLUMNS] % V) {
    const int line = item.plane * tiles.tile_rows.value + row;
    store_through_shared(tile, y, sums, line * tiles.pitch + item.column, tiles.pitch);
  } else if (item.column * V < tile.outputs[COLUMNS] && item.plane < tile.outputs[PLANES]) {
    y = tile.corner(y) + item.column * V + row * tile.g.axis[ROWS].y + item.plane * tile.g.axis[PLANES].y;
#pragma unroll
    for (int i = 0; i < HEIGHT; i++, y += tile.g.axis[ROWS].y) {
      if (row + i < tile.outputs[ROWS]) store_run<F>(y, sums[i], tile.g);
    }
  }
}

}  // namespace halotile
