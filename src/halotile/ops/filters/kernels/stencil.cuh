// A filter with short rows. A *chunk* of its rows lies in registers, and each sample that a tall item reads serves
// every output and tap that it can. So nearly all instructions are multiply-adds.
#include "ops/filters/kernels/loading.cuh"
#include "ops/filters/kernels/mending.cuh"
#include "ops/filters/kernels/storing.cuh"

namespace halotile {

// A plane's rows of taps are some chunks of CHUNK, and then REST.
template <int TAPS_, int SPACING_, int LEAD_, int CHUNK_, int REST_>
struct Stencil {
  static constexpr int TAPS = TAPS_, SPACING = SPACING_, LEAD = LEAD_, CHUNK = CHUNK_, REST = REST_;
};

template <typename S, int TAP_ROWS, typename Sum, typename Tap>
HT_INLINE void add_chunk(Run<Sum> (&sums)[TALL_ROWS], const Run<Sum>* samples, int pitch, const Tap* taps) {
  constexpr int V = VECTOR<Sum>, RUNS = ceil_div(S::LEAD + (S::TAPS - 1) * S::SPACING + V, V);
  Tap weights[TAP_ROWS][round_up(S::TAPS, V)];
#pragma unroll
  for (int row = 0; row < TALL_ROWS + TAP_ROWS - 1; row++, samples += pitch) {
    if (row < TAP_ROWS) {
#pragma unroll
      for (int i = 0; i < S::TAPS; i += V) {
        const auto run = *reinterpret_cast<const Run<Tap, V>*>(taps + row * round_up(S::TAPS, V) + i);
#pragma unroll
        for (int k = 0; k < V; k++) weights[row][i + k] = run.at[k];
      }
    }
    Run<Sum> line[RUNS];
#pragma unroll
    for (int i = 0; i < RUNS; i++) line[i] = samples[i];
#pragma unroll
    for (int k = 0; k < S::TAPS; k++) {
#pragma unroll
      for (int tap_row = 0; tap_row < TAP_ROWS; tap_row++) {
        if (row < tap_row || row - tap_row >= TALL_ROWS) continue;
#pragma unroll
        for (int i = 0; i < V; i++) {
          const int place = S::LEAD + k * S::SPACING + i;
          sums[row - tap_row].at[i] += line[place / V].at[place % V] * weights[tap_row][k];
        }
      }
    }
  }
}

template <typename F, typename S, bool IN_SLABS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1) filter_stencil(HT_TILE_PARAMETERS) {
  using Sum = typename F::Sum;
  using Tap = typename F::Tap;
  constexpr int TAP_PITCH = round_up(S::TAPS, VECTOR<Sum>);
  const Tile<F> tile(g, tiles);
  const Item item(tiles, threadIdx.x);
  const bool is_busy = item.row * TALL_ROWS < tile.outputs[ROWS] && item.plane < tile.outputs[PLANES];
  Mending<F> mending{tile};

  Run<Sum> sums[TALL_ROWS] = {};
#pragma unroll 1
  for (int number = 0; number < (IN_SLABS ? tiles.slab_count : 1); number++) {
    const Slab<F> slab(tile, number);
    slab.load(x, h, number == 0, [&](Tap tap) { mending.see(tap); });
    if (!is_busy) continue;

    const Tap* taps = in_shared<Tap>(tiles.room.at);
#pragma unroll 1
    for (int plane = 0; plane < slab.taps[PLANES]; plane++) {
      const int line = (item.plane + plane) * tiles.box.rows.value + item.row * TALL_ROWS;
      const Run<Sum>* samples = in_shared<Run<Sum>>(0) + line * tiles.pitch + item.column;
#pragma unroll 1
      for (int left = slab.taps[ROWS]; left >= S::CHUNK; left -= S::CHUNK) {
        add_chunk<S, S::CHUNK>(sums, samples, tiles.pitch, taps);
        samples += S::CHUNK * tiles.pitch, taps += S::CHUNK * TAP_PITCH;
      }
      if constexpr (S::REST > 0) add_chunk<S, S::REST>(sums, samples, tiles.pitch, taps);
      taps += S::REST * TAP_PITCH;
    }
  }
  divide_all<F, false>(sums, g);
  store_tall_items(tile, y, item, sums);
  mending.finish(x, h, y, sums);
}

}  // namespace halotile
