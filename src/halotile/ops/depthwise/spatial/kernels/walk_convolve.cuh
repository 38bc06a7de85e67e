// A convolution, a transpose, or a gradient's way back through an activation. walks.cuh explains the steps.
#include "ops/depthwise/spatial/kernels/walk_filtering.cuh"

namespace halotile {

// With SKIPS, no work is spent on the sums of rows outside a band, at the price of a branch for each age.
template <typename C, typename S, int N, int AHEAD, bool SKIPS, bool TIMES_SLOPE, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    walk_convolve(const typename C::Element* __restrict__ source, const typename C::Weight* __restrict__ weights,
                  const typename C::Bias* __restrict__ bias, const typename C::Element* __restrict__ outer,
                  typename C::Element* __restrict__ result, const __grid_constant__ Walks walks,
                  const __grid_constant__ Pixels from, const __grid_constant__ Pixels to,
                  const __grid_constant__ Pixels outer_pixels, const __grid_constant__ Filters filters) {
  using W = Walk<typename C::Element, S, N>;
  const Walker<N> walker(walks);
  Filtering<C, S, N, TIMES_SLOPE> filtering(walker, result, to, outer, outer_pixels);
  filtering.load_filters(weights, bias, filters, walks, walker);
  source += walks.fan_out.divide(walker.channel);

  walker.for_each_walk(walks, [&](unsigned number) {
    const W walk(walks, number);
    const int end = walk.reading_end(from);
    const auto fetch = [&](int step) { return walk.load_sources(source, from, step); };
    filtering.begin_walk();
    for_each_step<AHEAD>(walk.reading_begin(from), end, fetch, [&](int step, const auto& sources) {
#pragma unroll
      for (int age = W::LIVE - 1; age >= 0; age--)
        if (!SKIPS || walk.has_results(step, age)) filtering.add(walk, step, age, sources);
    });
    filtering.end_walk(walk, end);
  });
}

}  // namespace halotile
