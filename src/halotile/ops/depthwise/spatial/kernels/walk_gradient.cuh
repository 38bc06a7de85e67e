// The partial sums of the weight's and the bias's gradients, laid out as backward.cuh says: one part for each block.
//
// The source is x, and the results are y's gradient. A thread holds its filters' sums, and the gradients of each age.
#include "ops/depthwise/kernels/backward.cuh"
#include "ops/depthwise/spatial/kernels/walks.cuh"

namespace halotile {

constexpr int TAPS_AT_ONCE = 10;  // In shared memory, while a block's walkers are added up.

// Adds up the block's walkers in a fixed order, and calls keep(tap, filter, sum).
template <typename Sum, int TAPS, int N, typename Keep>
HT_INLINE void add_walkers(const Sum (&sums)[TAPS][N], const Walks& walks, const Walker<N>& walker, Keep keep) {
  Sum* const staged = shared_at<Sum>(0);
  const unsigned filters = walks.lanes.value * N, pitch = blockDim.x * N;
#pragma unroll
  for (int first = 0; first < TAPS; first += TAPS_AT_ONCE) {
    const int count = min_of(TAPS_AT_ONCE, TAPS - first);
#pragma unroll
    for (int i = 0; i < count * N; i++) staged[i / N * pitch + threadIdx.x * N + i % N] = sums[first + i / N][i % N];
    __syncthreads();
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < count * filters; i += blockDim.x) {
      const unsigned tap = walks.lanes.divide(i / N), filter = i - tap * filters;
      Sum sum = 0;
      for (int other = 0; other < walks.walkers; other++) sum += staged[tap * pitch + other * filters + filter];
      if (walker.first_of_group + filter < walks.channels) keep(first + tap, walker.first_of_group + filter, sum);
    }
    __syncthreads();
  }
}

// SKIPS is as in walk_convolve.
template <typename C, typename S, int N, int AHEAD, bool SKIPS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    walk_gradient(const typename C::Element* __restrict__ x, const typename C::Element* __restrict__ y,
                  char* __restrict__ scratch, const __grid_constant__ Geometry g, const __grid_constant__ Backward b,
                  const __grid_constant__ Walks walks, const __grid_constant__ Pixels from,
                  const __grid_constant__ Pixels to) {
  using Sum = typename C::Sum;
  using W = Walk<typename C::Element, S, N>;
  constexpr int TAPS = S::Planes::TAPS * S::Rows::TAPS * S::Columns::TAPS, LIVE = W::LIVE;
  struct Step {
    typename W::Sources sources;
    typename W::Results gradients;
    struct Values {
      typename W::Sources::Values sources;
      typename W::Results::Values gradients;
    };
    HT_INLINE Values widened() const { return {sources.widened(), gradients.widened()}; }
  };
  const Walker<N> walker(walks);
  x += walks.fan_out.divide(walker.channel), y += walker.channel;

  Sum sums[TAPS + 1][N] = {};  // The bias's come last.
  walker.for_each_walk(walks, [&](unsigned number) {
    const W walk(walks, number);
    Sum gradients[LIVE][S::WIDTH][N] = {};
    const auto fetch = [&](int step) { return Step{walk.load_sources(x, from, step), walk.load_results(y, to, step)}; };
    for_each_step<AHEAD>(walk.begin, walk.reading_end(from), fetch, [&](int step, const typename Step::Values& own) {
#pragma unroll
      for (int i = 0; i < S::WIDTH * N; i++) {
        const int column = i / N, n = i % N;
#pragma unroll
        for (int age = LIVE - 1; age > 0; age--) gradients[age][column][n] = gradients[age - 1][column][n];
        sums[TAPS][n] += gradients[0][column][n] = own.gradients.at[column][n];
      }
      if (SKIPS && !walk.has_sources(from, step)) return;
#pragma unroll
      for (int age = 0; age < LIVE; age++) {
        if (SKIPS && !walk.has_results(step, age)) continue;
        W::for_each_product(own.sources, age, [&](int, int column, int n, int tap, Sum sample) {
          sums[tap][n] += sample * gradients[age][column][n];
        });
      }
    });
  });
  add_walkers(sums, walks, walker, [&](int tap, int filter, Sum sum) { partial_sum<Sum>(scratch, g, b, walker.part, tap, filter) = sum; });
}

}  // namespace halotile
