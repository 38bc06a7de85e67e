// The partial sums of the weight's and the bias's gradients, laid out as backward.cuh says. boxes.cuh explains the
// tiles.
//
// The source is x, and the result's box holds y's gradient. A warp *owns* SETS filters. With fewer filters than warps,
// several *workers* own each, and share out its items. A filter whose sums would not fit in registers is cut into
// *patches* of the planes and rows that S has, and each patch has blocks of its own.
#include "ops/depthwise/kernels/backward.cuh"
#include "ops/depthwise/spatial/kernels/gradient_cores.cuh"
#include "ops/depthwise/spatial/kernels/moving.cuh"

namespace halotile {

struct Patches {
  int tap_planes, tap_rows;  // Of a whole filter.
  Divisor planes, rows;      // Patches along those.
  int workers;
};

template <typename C, typename S, typename Core, typename Source, typename Result, int SETS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    box_gradient(const typename C::Element* __restrict__ x, const typename C::Element* __restrict__ y,
                 char* __restrict__ scratch, const __grid_constant__ Geometry g, const __grid_constant__ Backward b,
                 const __grid_constant__ Tiles tiles, const __grid_constant__ Box from, const __grid_constant__ Box to,
                 const __grid_constant__ Patches patches) {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  unsigned part = blockIdx.x;
  const int first_row = patches.rows.pop(part) * S::Rows::TAPS,
            first_plane = patches.planes.pop(part) * S::Planes::TAPS;
  const int group = tiles.groups.pop(part), warp = warp_number(), warps = blockDim.x / WARP;
  const int owner = warp / patches.workers, worker = warp % patches.workers;
  const Region channels = locate_group<S>(tiles, group).result;
  write_zeros(from);

  Core cores[SETS];
#pragma unroll 1
  for (unsigned number = part; number < tiles.count; number += tiles.parts) {
    const Tile tile = locate<S>(tiles, from, to, group, number, first_plane, first_row);
    Source{{tiles, from, tile.source}}.load(x);
    Result{{tiles, to, tile.result}}.load(y);
    wait_for_copies();
    __syncthreads();
#pragma unroll 1
    for (int pass = worker; pass < tiles.passes.value; pass += patches.workers) {
      const Item<T, S> item(tiles, tile, pass * Core::ITEMS + threadIdx.x % Core::ITEMS);
#pragma unroll
      for (int set = 0; set < SETS; set++) {
        const int channel = set * warps + owner;
        if (channel < channels.channels)
          cores[set].add(item, from, tiles.fan_out.divide(channel), item.results(to, channel));
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int set = 0; set < SETS; set++) {
    const int channel = set * warps + owner;
    if (channel >= channels.channels) break;
    const auto partial = [&](i64 tap) -> Sum& {
      return partial_sum<Sum>(scratch, g, b, part * patches.workers + worker, tap, channels.channel + channel);
    };
    const Sum total = cores[set].finish(shared_memory() + warp * Core::ROOM, [&](int plane, int row, int tap, Sum sum) {
      plane += first_plane, row += first_row;
      if (plane < patches.tap_planes && row < patches.tap_rows)
        partial((plane * patches.tap_rows + row) * S::Columns::TAPS + tap) = sum;
    });
    if (first_plane == 0 && first_row == 0 && threadIdx.x % WARP == 0) partial(g.taps) = total;
  }
}

}  // namespace halotile
