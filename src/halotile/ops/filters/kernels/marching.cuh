// Two 1-D filters in one pass, by a block that marches down a *band* of tiles. At each *step*, the box's rows are
// filtered along the columns into a ring of rows. The ring is filtered down its rows while the next box arrives. So
// tiles share their halo, however long the filters are. h holds the taps of the rows, and then those of the columns.
#include "ops/filters/kernels/slides.cuh"
#include "ops/filters/kernels/storing.cuh"

namespace halotile {

struct March {
  TapRoom along;
  Divisor wide_items;  // Of a line.
  Divisor ring_rows;   // For each plane: a tile's, and the lag.
  int ring_at, band;
  int lag;  // How many rows the outputs are behind the samples.
};

// The rows [from, to) of a band.
template <typename F>
HT_INLINE Tile<F> rows_of(Tile<F> band, int from, int to) {
  band.first[ROWS] += from, band.outputs[ROWS] = to - from;
  return band;
}

template <typename F>
struct Marcher {
  using Sum = typename F::Sum;
  using Tap = typename F::Tap;
  const Tile<F>& band;
  const March& march;
  const Tiles<F::AXES>& tiles = band.tiles;
  const int taps = band.g.axis[ROWS].taps, pitch = tiles.tile.runs.value;

  HT_INLINE Run<Sum>* ring(int plane) const {
    return in_shared<Run<Sum>>(march.ring_at) + plane * march.ring_rows.value * pitch;
  }
  HT_INLINE Run<Sum>* in_ring(int plane, unsigned row) const { return ring(plane) + march.ring_rows.pop(row) * pitch; }

  // A box has no halo down the rows. It is the one slab of a tile that stands for its rows of samples.
  HT_INLINE void start_box(const typename F::X* x, int row) const {
    const Tile<F> rows = rows_of(band, row, min(row + tiles.extents[ROWS], band.outputs[ROWS] + taps - 1));
    if (rows.outputs[ROWS] > 0) Slab<F>(rows, 0).start_box(x, row > 0);
  }

  HT_INLINE void filter_along(int first_row, const Comb& comb) const {
    unsigned plane = threadIdx.x;
    const int first_run = march.wide_items.pop(plane) * WIDE_RUNS, line = plane, row = tiles.box.rows.pop(plane);
    if (line >= tiles.box.lines) return;
    Run<Sum> sums[WIDE_RUNS] = {};
    if (first_row + row < band.outputs[ROWS] + taps - 1) {
      slide_along(sums, in_shared<Run<Sum>>(0) + line * tiles.box.pitch + first_run, in_shared<Tap>(march.along.at),
                  comb);
    }
    Run<Sum>* target = in_ring(plane, first_row + row) + first_run;
#pragma unroll
    for (int i = 0; i < WIDE_RUNS; i++) target[i] = sums[i];
  }

  HT_INLINE void filter_down(typename F::Y* y, int from, int to, const Item& item) const {
    Run<Sum> sums[TALL_ROWS] = {};
    const int row = from + item.row * TALL_ROWS, ring_runs = march.ring_rows.value * pitch;
    if (row < to && item.plane < band.outputs[PLANES]) {
      const Run<Sum>* end = ring(item.plane) + ring_runs;
      const auto wrap = [&](const Run<Sum>* at) { return at < end ? at : at - ring_runs; };
      slide_down(sums, in_ring(item.plane, row) + item.column, pitch, in_shared<Tap>(tiles.room.at), taps, wrap);
    }
    store_tall_items(rows_of(band, from, to), y, item, sums);
  }
};

template <typename F, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    filter_marching(HT_TILE_PARAMETERS, const __grid_constant__ March march) {
  const Tile<F> band(g, tiles, march.band);
  const Marcher<F> marcher{band, march};
  Slab<F> whole(band, 0);
  whole.taps[ROWS] = marcher.taps;
  const int step = tiles.extents[ROWS];
  // Fewer warps have a tall item than a wide one. They take turns, or one of an SM's schedulers would get more.
  unsigned place = (threadIdx.x + blockIdx.x * WARP) % blockDim.x;

#pragma unroll 1
  for (int row = 0;; row += step) {
    marcher.start_box(x, row);
    if (row == 0) {
      whole.stage_taps(band.filter(h), tiles.room, [](auto) {});
      whole.stage_taps(band.filter(h) + marcher.taps, march.along, [](auto) {});
    }
    const int from = max(row - step - march.lag, 0), to = min(row - march.lag, band.outputs[ROWS]);
    if (from < to) marcher.filter_down(y, from, to, Item(tiles, place));
    if (to == band.outputs[ROWS]) return;
    place = place + WARP < blockDim.x ? place + WARP : place % WARP;

    whole.wait_for_box();
    marcher.filter_along(row, Comb(whole));
    __syncthreads();
  }
}

}  // namespace halotile
