// The last two passes of norms.cuh in one kernel, for windows so small that a thread needs no team.
//
// A block has a tile of 8 rows by 256 columns of items. First each thread slides down one column, and leaves Parts in
// shared memory. Then each warp slides along one row of them. So the Parts, which are four times as wide as float32
// samples, never reach global memory.
#include "ops/signal/kernels/crews.cuh"
#include "ops/signal/kernels/runs.cuh"

namespace halotile::pearson {

constexpr int TILE_ROWS = LONGEST_RUN, TILE_COLUMNS = WARP * LONGEST_RUN;

struct Planes {
  Pass along;  // Its crews are the tiles.
  Line down;
  Place next_row;
};

// `items_from(n)` reads a line from the run's n-th item on.
template <typename C, int RUN, typename ItemsFrom>
HT_INLINE Run<C, RUN> run_alone(int taps, ItemsFrom items_from) {
  auto from_left = items_from(0), from_right = items_from(taps);
  decltype(from_left.next()) left[RUN], right[RUN];
#pragma unroll
  for (int i = 0; i < RUN; i++) left[i] = from_left.next(), right[i] = from_right.next(i < RUN - 1);
  Run<C, RUN> run{{Pivot<C>::level_of(left[RUN - 1])}};
  run.add_to_core(items_from(RUN), taps - RUN);
  run.add_sides(left, right);
  return run;
}

// A gap after every 8 Parts puts the lanes' runs in different banks.
HT_INLINE unsigned cell_of(unsigned column) { return column + column / LONGEST_RUN; }

struct RowReader {
  const Part<double>* cells;
  int column;

  // Only windows that are not wanted reach beyond the tile.
  HT_INLINE Part<double> next(bool is_wanted = true) {
    const int own = min(column++, TILE_COLUMNS - 1);
    return is_wanted ? cells[cell_of(own)] : Part<double>{};
  }
};

// For real numbers. y may be the same array as `sums`.
template <typename C, bool FROM_PARTS, int RUN_DOWN, int RUN_ALONG>
__global__ void __launch_bounds__(TILE_COLUMNS, FROM_PARTS ? 2 : 3)
    divide_planes(const item_t<C, FROM_PARTS>* __restrict__ source, typename C::Y* y, const typename C::Kept* sums,
                  const int* peaks, unsigned* doubts, const __grid_constant__ Planes planes) {
  using Crew = CrewAlong<LONGEST_RUN, TILE_COLUMNS, WARP, Part<double>>;
  __shared__ Part<double> cells[TILE_ROWS][Crew::BYTES_PER_WARP / sizeof(Part<double>)];
  const Pass& g = planes.along;
  const Line& down = planes.down;
  Place place = g.crews.at(blockIdx.x);
  const int taps = g.line.taps, outputs = min(g.line.count - place.position, i64(TILE_COLUMNS - taps + 1));

  const i64 column = g.line.first + place.position + threadIdx.x;
  const i64 height = column >= 0 && column < g.line.length ? down.length : 0;
  source += place.source + column * g.step.source;
#pragma unroll
  for (int first = 0; first < TILE_ROWS; first += RUN_DOWN) {
    const auto run = run_alone<C, RUN_DOWN>(down.taps, [&](int n) {
      return Reader<item_t<C, FROM_PARTS>>(source, height, planes.next_row.source, down.first + place.row + first + n);
    });
#pragma unroll
    for (int i = 0; i < RUN_DOWN; i++) cells[first + i][cell_of(threadIdx.x)] = run.part(i, down.share);
  }
  __syncthreads();

  const Crew crew(reinterpret_cast<char*>(cells), 0);
  const i64 row = place.row + threadIdx.x / WARP;
  if (row >= down.count) return;
  place.target += row * planes.next_row.target, place.sums += row * planes.next_row.sums;
  place.doubt += row * planes.next_row.doubt;
  double scales[LONGEST_RUN];
#pragma unroll
  for (int first = 0; first < LONGEST_RUN; first += RUN_ALONG) {
    const int start = crew.member * LONGEST_RUN + first;
    run_alone<C, RUN_ALONG>(taps, [&](int n) {
      return RowReader{cells[threadIdx.x / WARP], start + n};
    }).find_scales(scales + first, place.position + start, outputs - start, place, peaks, doubts, g);
  }
  __syncwarp();
  crew.from_runs(scales);
  Results<LONGEST_RUN, WARP>{g, place, place.position + crew.member, outputs - crew.member}.divide<C>(y, sums, scales);
}

}  // namespace halotile::pearson
