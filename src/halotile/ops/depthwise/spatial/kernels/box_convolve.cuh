// A convolution, a transpose, or a gradient's way back through an activation. boxes.cuh explains the tiles.
#include "ops/depthwise/spatial/kernels/convolve_fma.cuh"
#include "ops/depthwise/spatial/kernels/convolve_mma.cuh"
#include "ops/depthwise/spatial/kernels/moving.cuh"

namespace halotile {

// Source, Result and Outer move their arrays. `outer` is the gradient, and shares the result's box; Outer is void
// where there is none.
template <typename C, typename S, typename Core, typename Source, typename Result, typename Outer, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    box_convolve(const typename C::Element* __restrict__ source, const typename C::Weight* __restrict__ weights,
                 const typename C::Bias* __restrict__ bias, const typename C::Element* __restrict__ outer,
                 typename C::Element* __restrict__ result, const __grid_constant__ Tiles tiles,
                 const __grid_constant__ Box from, const __grid_constant__ Box to,
                 const __grid_constant__ Box outer_box, const __grid_constant__ Filters filters,
                 const FilterRoom room) {
  unsigned part = blockIdx.x;
  const int group = tiles.groups.pop(part), warp = warp_number(), warps = blockDim.x / WARP;
  const Region channels = locate_group<S>(tiles, group).result;
  const Core core{{tiles, from, to, filters, room, weights, channels.channel}};

  // Each turn loads one tile, and stores the one before it.
  Region finished{};
#pragma unroll 1
  for (unsigned number = part;; number += tiles.parts) {
    const bool is_first = number == part, is_past_end = number >= tiles.count;
    const Tile tile = locate<S>(tiles, from, to, group, number);
    if (!is_past_end) Source{{tiles, from, tile.source}}.load(source);
    if (is_first) {
      write_zeros(from);
      core.stage_biases(bias, channels.channels);
      core.stage_filters(channels.channels * S::FAN_IN);
    } else {
      Result{{tiles, to, finished}}.store(result);
    }
    if (is_past_end) return;
    if constexpr (!is_same<Outer, void>) {
      __syncthreads();
      Outer{{tiles, outer_box, tile.result}}.load(outer);
    }
    wait_for_copies();
    __syncthreads();

#pragma unroll 1
    for (unsigned task = warp; task < channels.channels * tiles.passes.value; task += warps) {
      unsigned channel = task;
      const int pass = tiles.passes.pop(channel);
      core.run(tile, channel, pass * Core::ITEMS);
    }
    __syncthreads();
    finished = tile.result;
  }
}

}  // namespace halotile
