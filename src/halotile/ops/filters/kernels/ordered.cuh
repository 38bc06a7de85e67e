// For integer images. Their results are truncated, so every term must come in SciPy's order, and none is shared.
#include "ops/filters/kernels/halo.cuh"

namespace halotile {

// The loops over the taps, from the outermost in. Steps count places in shared memory.
struct Order {
  int taps[3], sample_step[3], tap_step[3];
};

template <typename F, int THREADS, int BLOCKS>
__global__ void __launch_bounds__(THREADS, BLOCKS) filter_ordered(HT_TILE_PARAMETERS, const Order order) {
  constexpr int N = TALL_ROWS, V = VECTOR<double>;
  static_assert(F::TRUNCATES && is_same<typename F::Sum, double>);
  const Tile<F> tile(g, tiles);
  const Slab<F> slab(tile, 0);
  slab.start_box(x);
  slab.stage_taps(tile.filter(h), tiles.room, [](double) {});
  slab.wait_for_box();
  const double *box = in_shared<double>(0) + tiles.lead, *taps = in_shared<double>(tiles.room.at);
  const int last = order.taps[2] - 1, sample_step = order.sample_step[2], tap_step = order.tap_step[2];
  const int symmetry = g.pairs_taps ? symmetry_of(last + 1, [&](int k) { return taps[k * tap_step]; }) : 0;

  // An item is one column of N rows. Where there are too few rows, they are pieces of one.
  const Item item(tiles, threadIdx.x);
  if (item.plane >= tile.outputs[PLANES]) return;
  const bool is_flat = tiles.tile_rows.value < N;
  const int row = is_flat ? item.row : item.row * N, columns_apart = is_flat ? tiles.item_columns.value : 0;
  const int apart = is_flat ? columns_apart : tiles.pitch * V;
  const double* own[N];
#pragma unroll
  for (int i = 0; i < N; i++) {
    own[i] = box + (item.plane * tiles.box_rows.value + row) * tiles.pitch * V + item.column + i * apart;
  }

  double sums[N] = {};
  const auto add_terms = [&](int tap_at, auto sample_of) {
    const double tap = taps[tap_at];
    if (is_skipped<F>(tap, g)) return;
#pragma unroll
    for (int i = 0; i < N; i++) add_term<F>(sums[i], sample_of(own[i]), tap);
  };
  if (symmetry) {
    add_terms(last / 2 * tap_step, [&](const double* at) { return at[last / 2 * sample_step]; });
#pragma unroll 1
    for (int k = 0; k < last / 2; k++) {
      const int before = k * sample_step, after = (last - k) * sample_step;
      add_terms(k * tap_step, [&](const double* at) { return at[before] + symmetry * at[after]; });
    }
  } else {
    if (g.pairs_taps) add_terms(last * tap_step, [&](const double* at) { return at[last * sample_step]; });
#pragma unroll 1
    for (int outer = 0; outer < order.taps[0]; outer++) {
#pragma unroll 1
      for (int middle = 0; middle < order.taps[1]; middle++) {
        int place = outer * order.sample_step[0] + middle * order.sample_step[1];
        int tap_at = outer * order.tap_step[0] + middle * order.tap_step[1];
#pragma unroll 1
        for (int k = g.pairs_taps; k <= last; k++, place += sample_step, tap_at += tap_step) {
          add_terms(tap_at, [&](const double* at) { return at[place]; });
        }
      }
    }
  }

  if (g.divisor != 1) {
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = divided(sums[i], g);
  }
  y = tile.corner(y) + item.column * tiles.y_column + row * g.axis[ROWS].y + item.plane * g.axis[PLANES].y;
  const i64 y_apart = is_flat ? columns_apart * tiles.y_column : g.axis[ROWS].y;
#pragma unroll
  for (int i = 0; i < N; i++, y += y_apart) {
    const bool exists =
        item.column + i * columns_apart < tile.outputs[COLUMNS] && row + (is_flat ? 0 : i) < tile.outputs[ROWS];
    if (exists) *y = result_of<F>(sums[i], g);
  }
}

}  // namespace halotile
