// A filter of any size, one row of taps at a time. It suits rows of many taps, and 1-D filters along the columns.
#include "ops/filters/kernels/mending.cuh"
#include "ops/filters/kernels/slides.cuh"
#include "ops/filters/kernels/storing.cuh"

namespace halotile {

template <typename F, bool IN_SLABS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1) filter_wide(HT_TILE_PARAMETERS) {
  using Sum = typename F::Sum;
  using Tap = typename F::Tap;
  constexpr int V = VECTOR<Sum>;
  const Tile<F> tile(g, tiles);
  const Item item(tiles, threadIdx.x);
  const int first_run = item.column * WIDE_RUNS;
  const bool is_busy =
      first_run * V < tile.outputs[COLUMNS] && item.row < tile.outputs[ROWS] && item.plane < tile.outputs[PLANES];
  Mending<F> mending{tile};

  Run<Sum> totals[WIDE_RUNS] = {};
#pragma unroll 1
  for (int number = 0; number < (IN_SLABS ? tiles.slab_count : 1); number++) {
    const Slab<F> slab(tile, number);
    slab.load(x, h, number == 0, [&](Tap tap) { mending.see(tap); });
    if (!is_busy) continue;

    const Comb comb(slab);
    Run<Sum> sums[WIDE_RUNS] = {};  // Each slab has its own, so that a long sum's error grows slowly.
#pragma unroll 1
    for (int plane = 0; plane < slab.taps[PLANES]; plane++) {
      const int line = (item.plane + plane) * tiles.box.rows.value + item.row;
      const Run<Sum>* samples = in_shared<Run<Sum>>(0) + line * tiles.pitch + first_run;
      const Tap* taps = in_shared<Tap>(tiles.room.at) + plane * tiles.room.rows.value * tiles.room.pitch.value;
#pragma unroll 1
      for (int row = 0; row < slab.taps[ROWS]; row++, samples += tiles.pitch, taps += tiles.room.pitch.value) {
        slide_along(sums, samples, taps, comb);
      }
    }
#pragma unroll
    for (int i = 0; i < WIDE_RUNS * V; i++) {
      Sum& total = totals[i / V].at[i % V];
      total = IN_SLABS ? total + sums[i / V].at[i % V] : sums[i / V].at[i % V];
    }
  }
  divide_all<F, true>(totals, g);
  const int line = item.plane * tiles.tile.rows.value + item.row;
  store_through_shared(tile, y, item, totals, line * tiles.pitch + first_run, 1);
  mending.finish(x, h, y, totals);
}

}  // namespace halotile
