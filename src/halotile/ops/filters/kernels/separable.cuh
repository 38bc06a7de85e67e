// A 1-D filter down the rows. With ALONG, another goes along the columns first, in place in the box, so that both take
// one pass over memory. h then holds the taps of the rows and, from `first_tap` on, those of the columns.
#include "ops/filters/kernels/mending.cuh"
#include "ops/filters/kernels/slides.cuh"
#include "ops/filters/kernels/storing.cuh"

namespace halotile {

// A warp takes whole lines, so it needs no barrier to overwrite them.
struct Along {
  TapRoom room;
  Divisor items;  // Of a line.
  int lines_a_warp, first_tap;
};

template <typename F>
HT_INLINE void filter_lines(const Slab<F>& slab, const Along& along) {
  using Sum = typename F::Sum;
  const Tiles<F::AXES>& tiles = slab.tile.tiles;
  const Comb comb(slab);
  unsigned own_line = threadIdx.x % WARP;
  const int first_run = along.items.pop(own_line) * WIDE_RUNS;
  const int lines = (slab.tile.outputs[PLANES] - 1) * tiles.box.rows.value + slab.reach(ROWS);
#pragma unroll 1
  for (int first = warp_number() * along.lines_a_warp; first < lines; first += blockDim.x / WARP * along.lines_a_warp) {
    // Spare lanes repeat a neighbour's work, which keeps the warp's branches uniform.
    const int line = min(first + min(int(own_line), along.lines_a_warp - 1), lines - 1);
    Run<Sum>* samples = in_shared<Run<Sum>>(0) + line * tiles.pitch + first_run;
    Run<Sum> sums[WIDE_RUNS] = {};
    slide_along(sums, samples, in_shared<typename F::Tap>(along.room.at), comb);
    __syncwarp();
    if (line != first + own_line) continue;
#pragma unroll
    for (int i = 0; i < WIDE_RUNS; i++) samples[i] = sums[i];
  }
}

template <typename F, bool ALONG, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    filter_separable(HT_TILE_PARAMETERS, const __grid_constant__ Along along) {
  using Sum = typename F::Sum;
  using Tap = typename F::Tap;
  const Tile<F> tile(g, tiles);
  const Slab<F> slab(tile, 0);
  Mending<F> mending{tile};
  slab.start_box(x);
  prefetch_later_tile<F>(x, g, tiles);
  slab.stage_taps(tile.filter(h), tiles.room, [&](Tap tap) { mending.see(tap); });
  if constexpr (ALONG) slab.stage_taps(tile.filter(h) + along.first_tap, along.room, [](Tap) {});
  slab.wait_for_box();
  if constexpr (ALONG) {
    filter_lines(slab, along);
    __syncthreads();
  }

  const Item item(tiles, threadIdx.x);
  Run<Sum> sums[TALL_ROWS] = {};
  if (item.row * TALL_ROWS < tile.outputs[ROWS] && item.plane < tile.outputs[PLANES]) {
    const int line = item.plane * tiles.box.rows.value + item.row * TALL_ROWS;
    const Run<Sum>* samples = in_shared<Run<Sum>>(0) + line * tiles.pitch + item.column;
    slide_down(sums, samples, tiles.pitch, in_shared<Tap>(tiles.room.at), slab.taps[ROWS]);
  }
  divide_all<F, true>(sums, g);
  store_tall_items(tile, y, item, sums);
  if constexpr (!ALONG) mending.finish(x, h, y, sums);
}

}  // namespace halotile
