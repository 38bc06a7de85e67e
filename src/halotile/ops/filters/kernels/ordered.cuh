// For integer images. Their results are truncated, so every term must come in SciPy's order, and none is shared.
#include "ops/filters/kernels/loading.cuh"

namespace halotile {

// The loops over the taps, from the outermost in. Steps count places in shared memory.
struct Order {
  int taps[3], sample_step[3], tap_step[3];
};

// An item is one column of TALL_ROWS rows. Where there are too few rows, it is so many columns of one.
template <typename F>
struct OrderedItem {
  static constexpr int N = TALL_ROWS, V = VECTOR<double>;
  const Tile<F>& tile;
  const Order& order;
  const Item item;
  const bool is_flat = tile.tiles.tile.rows.value < N;
  const int row = is_flat ? item.row : item.row * N;
  const double* taps = in_shared<double>(tile.tiles.room.at);
  const double* samples[N];
  double sums[N] = {};

  HT_INLINE OrderedItem(const Tile<F>& tile, const Order& order, int number)
      : tile(tile), order(order), item(tile.tiles, number) {
    const Tiles<F::AXES>& tiles = tile.tiles;
    const int first = (item.plane * tiles.box.rows.value + row) * tiles.pitch * V + tiles.lead + item.column;
    const int apart = is_flat ? tiles.item_columns.value : tiles.pitch * V;
#pragma unroll
    for (int i = 0; i < N; i++) samples[i] = in_shared<double>(0) + first + i * apart;
  }

  template <typename SampleOf>
  HT_INLINE void add_terms(int tap_at, SampleOf sample_of) {
    const double tap = taps[tap_at];
    if (is_skipped<F>(tap, tile.g)) return;
#pragma unroll
    for (int i = 0; i < N; i++) add_term<F>(sums[i], sample_of(samples[i]), tap);
  }

  HT_INLINE void add_in_pairs(double symmetry) {
    const int last = order.taps[2] - 1, sample_step = order.sample_step[2], tap_step = order.tap_step[2];
    add_terms(last / 2 * tap_step, [&](const double* at) { return at[last / 2 * sample_step]; });
#pragma unroll 1
    for (int k = 0; k < last / 2; k++) {
      const int before = k * sample_step, after = (last - k) * sample_step;
      add_terms(k * tap_step, [&](const double* at) { return at[before] + symmetry * at[after]; });
    }
  }

  HT_INLINE void add_in_turn() {
    const int last = order.taps[2] - 1, sample_step = order.sample_step[2], tap_step = order.tap_step[2];
    if (tile.g.pairs_taps) add_terms(last * tap_step, [&](const double* at) { return at[last * sample_step]; });
#pragma unroll 1
    for (int outer = 0; outer < order.taps[0]; outer++) {
#pragma unroll 1
      for (int middle = 0; middle < order.taps[1]; middle++) {
        int place = outer * order.sample_step[0] + middle * order.sample_step[1];
        int tap_at = outer * order.tap_step[0] + middle * order.tap_step[1];
#pragma unroll 1
        for (int k = tile.g.pairs_taps; k <= last; k++, place += sample_step, tap_at += tap_step) {
          add_terms(tap_at, [&](const double* at) { return at[place]; });
        }
      }
    }
  }

  HT_INLINE void store(typename F::Y* y) {
    if (tile.g.divisor != 1) {
#pragma unroll
      for (int i = 0; i < N; i++) sums[i] = divided(sums[i], tile.g);
    }
    const int apart = is_flat ? tile.tiles.item_columns.value : 1, columns_left = tile.outputs[COLUMNS] - item.column;
    const int left = is_flat ? columns_left : tile.outputs[ROWS] - row;
    const i64 step = is_flat ? apart * tile.tiles.y_column : tile.g.axis[ROWS].y;
    y += tile.offset(item.column, row, item.plane);
#pragma unroll
    for (int i = 0; i < N; i++, y += step) {
      if (i * apart < left) *y = result_of<F>(sums[i], tile.g);
    }
  }
};

template <typename F, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    filter_ordered(HT_TILE_PARAMETERS, const __grid_constant__ Order order) {
  static_assert(F::TRUNCATES && is_same<typename F::Sum, double>);
  const Tile<F> tile(g, tiles);
  const Slab<F> slab(tile, 0);
  slab.load(x, h, true, [](double) {});
  const auto tap_at = [&](int k) { return in_shared<double>(tiles.room.at)[k * order.tap_step[2]]; };
  const int symmetry = g.pairs_taps ? symmetry_of(order.taps[2], tap_at) : 0;

#pragma unroll 1
  for (int number = threadIdx.x; number < tiles.items; number += blockDim.x) {
    OrderedItem<F> own(tile, order, number);
    const int* outputs = tile.outputs;
    if (own.item.column >= outputs[COLUMNS] || own.row >= outputs[ROWS] || own.item.plane >= outputs[PLANES]) continue;
    if (symmetry) {
      own.add_in_pairs(symmetry);
    } else {
      own.add_in_turn();
    }
    own.store(y);
  }
}

}  // namespace halotile
