// The partial sums of the weight's and the bias's gradients, laid out as backward.cuh says. boxes.cuh explains the
// tiles.
//
// A warp *owns* SETS filters. With fewer filters than warps,
// several *workers* own each, and share out its items. A filter whose sums would not fit in registers is cut into
// *patches* of the planes and rows that S has, and each patch has blocks of its own.
#include "ops/depthwise/kernels/backward.cuh"
#include "ops/depthwise/spatial/kernels/convolve_fma.cuh"
#include "ops/depthwise/spatial/kernels/convolve_mma.cuh"
#include "ops/depthwise/spatial/kernels/gradient_cores.cuh"
#include "ops/depthwise/spatial/kernels/moving.cuh"

namespace halotile {

struct Patches {
  int tap_planes, tap_rows;  // Of a whole filter.
  Divisor planes, rows;      // Patches along those.
  int workers;
};

// A warp's cores, one for each set.
template <typename C, typename S, typename Core, int SETS>
struct Owner {
  using Sum = typename C::Sum;
  int workers, channels;  // The second is the group's.
  int warp = warp_number(), worker = warp % workers;
  Core cores[SETS];

  // Calls visit(core, channel, item, the number of the pass's first item).
  template <typename Visit>
  HT_INLINE void for_each_task(const Tiles& tiles, const Tile& tile, Visit visit) {
#pragma unroll 1
    for (int pass = worker; pass < tiles.passes.value; pass += workers) {
      const Item<typename C::Element, S> item(tiles, tile, pass * Core::ITEMS + threadIdx.x % Core::ITEMS);
#pragma unroll
      for (int set = 0; set < SETS; set++)
        if (channel_of(set) < channels) visit(cores[set], channel_of(set), item, pass * Core::ITEMS);
    }
  }

  // Calls keep(channel, tap plane, tap row, tap, sum), and keep_bias(channel, sum). It overwrites the boxes.
  template <typename Keep, typename KeepBias>
  HT_INLINE void finish(Keep keep, KeepBias keep_bias) const {
#pragma unroll
    for (int set = 0; set < SETS; set++) {
      const int channel = channel_of(set);
      if (channel >= channels) break;
      const Sum total =
          cores[set].finish(shared_memory() + warp * Core::ROOM,
                            [&](int plane, int row, int tap, Sum sum) { keep(channel, plane, row, tap, sum); });
      if (threadIdx.x % WARP == 0) keep_bias(channel, total);
    }
  }

  HT_INLINE int channel_of(int set) const { return set * (blockDim.x / WARP) + warp / workers; }
};

// The source is x, and the result's box holds y's gradient.
template <typename C, typename S, typename Core, typename Source, typename Result, int SETS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    box_gradient(const typename C::Element* __restrict__ x, const typename C::Element* __restrict__ y,
                 char* __restrict__ scratch, const __grid_constant__ Geometry g, const __grid_constant__ Backward b,
                 const __grid_constant__ Tiles tiles, const __grid_constant__ Box from, const __grid_constant__ Box to,
                 const __grid_constant__ Patches patches) {
  using Sum = typename C::Sum;
  unsigned part = blockIdx.x;
  const int first_row = patches.rows.pop(part) * S::Rows::TAPS;
  const int first_plane = patches.planes.pop(part) * S::Planes::TAPS;
  const int group = tiles.groups.pop(part);
  const Region channels = locate_group<S>(tiles, group).result;
  write_zeros(from);

  Owner<C, S, Core, SETS> owner{patches.workers, channels.channels};
#pragma unroll 1
  for (unsigned number = part; number < tiles.count; number += tiles.parts) {
    const Tile tile = locate<S>(tiles, from, to, group, number, first_plane, first_row);
    Source{{tiles, from, tile.source}}.load(x);
    Result{{tiles, to, tile.result}}.load(y);
    wait_for_copies();
    __syncthreads();
    owner.for_each_task(tiles, tile, [&](Core& core, int channel, const auto& item, int) {
      core.template add<true>(item, from, tiles.fan_out.divide(channel), item.results(to, channel));
    });
    __syncthreads();
  }

  const auto partial = [&](int channel, i64 tap) -> Sum& {
    return partial_sum<Sum>(scratch, g, b, part * patches.workers + owner.worker, tap, channels.channel + channel);
  };
  owner.finish(
      [&](int channel, int plane, int row, int tap, Sum sum) {
        plane += first_plane, row += first_row;
        if (plane < patches.tap_planes && row < patches.tap_rows)
          partial(channel, (plane * patches.tap_rows + row) * S::Columns::TAPS + tap) = sum;
      },
      [&](int channel, Sum sum) {
        if (first_plane == 0 && first_row == 0) partial(channel, g.taps) = sum;
      });
}

// Those, and x's gradient, in one pass and one patch. The sweep is the transpose's: the source is y's gradient, and the
// taps are in reverse order. The result's box holds x, until Filtering, a core of box_convolve, writes over each item.
template <typename C, typename S, typename Own, typename Core, typename Filtering, typename Source, typename Result,
          typename Inputs, int SETS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    box_backward(const typename C::Element* __restrict__ x, const typename C::Element* __restrict__ y,
                 const typename C::Weight* __restrict__ weights, typename C::Element* __restrict__ dx,
                 char* __restrict__ scratch, const __grid_constant__ Geometry g, const __grid_constant__ Backward b,
                 const __grid_constant__ Tiles tiles, const __grid_constant__ Box from, const __grid_constant__ Box to,
                 const __grid_constant__ Box x_box, const __grid_constant__ Filters filters, const FilterRoom room,
                 int workers) {
  using Sum = typename C::Sum;
  unsigned part = blockIdx.x;
  const int group = tiles.groups.pop(part);
  const Region channels = locate_group<S>(tiles, group).result;
  const Filtering filtering{{tiles, from, to, filters, room, weights, channels.channel}};

  Owner<C, S, Core, SETS> owner{workers, channels.channels};
#pragma unroll 1
  for (unsigned number = part; number < tiles.count; number += tiles.parts) {
    const Tile tile = locate<S>(tiles, from, to, group, number);
    Source{{tiles, from, tile.source}}.load(y);
    __syncthreads();  // The last tile has been stored.
    Inputs{{tiles, x_box, tile.result}}.load(x);
    if (number == part) {
      write_zeros(from);
      filtering.stage_biases(nullptr, channels.channels);
      filtering.stage_filters(channels.channels);
    }
    wait_for_copies();
    __syncthreads();
    owner.for_each_task(tiles, tile, [&](Core& core, int channel, const auto& item, int first_item) {
      const auto own =
          item.sources(from, channel, Own::PLANE).moved(Own::ROW, Own::COLUMN / VECTOR<typename C::Element>);
      core.add_to_bias(item, own);
      core.template add<false>(item, from, channel, item.results(to, channel));
      __syncwarp();
      filtering.run(tile, channel, first_item);
    });
    __syncthreads();
    Result{{tiles, to, tile.result}}.store(dx);
  }

  __syncthreads();
  const auto partial = [&](int channel, i64 tap) -> Sum& {
    return partial_sum<Sum>(scratch, g, b, part * workers + owner.worker, tap, channels.channel + channel);
  };
  owner.finish(
      [&](int channel, int plane, int row, int tap, Sum sum) {
        partial(channel, g.taps - 1 - ((plane * S::Rows::TAPS + row) * S::Columns::TAPS + tap)) = sum;
      },
      [&](int channel, Sum sum) { partial(channel, g.taps) = sum; });
}

}  // namespace halotile
