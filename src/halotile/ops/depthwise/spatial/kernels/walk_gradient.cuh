// The partial sums of the weight's and the bias's gradients, laid out as backward.cuh says: one part for each block.
#include "ops/depthwise/kernels/backward.cuh"
#include "ops/depthwise/spatial/kernels/walk_filtering.cuh"

namespace halotile {

constexpr int TAPS_AT_ONCE = 10;  // In shared memory, while a block's walkers are added up.

// A thread's sums of sources times *factors*, which lie where a convolution's results would. It holds those of each
// age.
template <typename T, typename S, int N>
struct Correlating {
  using Sum = sum_t<T>;
  using W = Walk<T, S, N>;
  static constexpr int FACTORS = W::UP * S::WIDTH;

  // What a step reads.
  struct Step {
    struct Values {
      typename W::Sources::Values sources;
      typename W::Results::Values factors;
    };
    typename W::Sources sources;
    typename W::Results factors;
    HT_INLINE Values widened() const { return {sources.widened(), factors.widened()}; }
  };

  Sum sums[W::TAPS + 1][N] = {};  // The bias's come last.
  typename W::Results::Values factors[W::LIVE];

  HT_INLINE void begin_walk() {
#pragma unroll
    for (int age = 0; age < W::LIVE; age++) factors[age] = {};
  }

  HT_INLINE void begin_step(const typename W::Results::Values& youngest) {
#pragma unroll
    for (int age = W::LIVE - 1; age > 0; age--) factors[age] = factors[age - 1];
    factors[0] = youngest;
  }

  HT_INLINE void add(int age, const typename W::Sources::Values& sources) {
    W::for_each_product(sources, age, [&](int row, int column, int n, int tap, Sum sample) {
      sums[tap][n] += sample * factors[age].at[row * S::WIDTH + column][n];
    });
  }

  template <int COUNT>
  HT_INLINE void add_to_bias(const Sum (*pixels)[N]) {
#pragma unroll
    for (int i = 0; i < COUNT * N; i++) sums[W::TAPS][i % N] += pixels[i / N][i % N];
  }

  // Adds up the block's walkers in a fixed order, and calls keep(tap, filter, sum).
  template <typename Keep>
  HT_INLINE void finish(const Walks& walks, const Walker<N>& walker, Keep keep) const {
    Sum* const staged = shared_at<Sum>(0);
    const unsigned filters = walks.lanes.value * N, pitch = blockDim.x * N;
#pragma unroll
    for (int first = 0; first <= W::TAPS; first += TAPS_AT_ONCE) {
      const int count = min_of(TAPS_AT_ONCE, W::TAPS + 1 - first);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < count * N; i++) staged[i / N * pitch + threadIdx.x * N + i % N] = sums[first + i / N][i % N];
      __syncthreads();
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < count * filters; i += blockDim.x) {
        const unsigned tap = walks.lanes.divide(i / N), filter = i - tap * filters;
        Sum sum = 0;
#pragma unroll 1
        for (int other = 0; other < walks.walkers; other++) sum += staged[tap * pitch + other * filters + filter];
        if (walker.first_of_group + filter < walks.channels) keep(first + tap, walker.first_of_group + filter, sum);
      }
    }
  }
};

// The source is x, and the factors are y's gradient. SKIPS is as in walk_convolve.
template <typename C, typename S, int N, int AHEAD, bool SKIPS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    walk_gradient(const typename C::Element* __restrict__ x, const typename C::Element* __restrict__ y,
                  char* __restrict__ scratch, const __grid_constant__ Geometry g, const __grid_constant__ Backward b,
                  const __grid_constant__ Walks walks, const __grid_constant__ Pixels from,
                  const __grid_constant__ Pixels to) {
  using Sum = typename C::Sum;
  using Sums = Correlating<typename C::Element, S, N>;
  const Walker<N> walker(walks);
  x += walks.fan_out.divide(walker.channel), y += walker.channel;

  Sums sums;
  walker.for_each_walk(walks, [&](unsigned number) {
    const typename Sums::W walk(walks, number);
    const auto fetch = [&](int step) {
      return typename Sums::Step{walk.load_sources(x, from, step), walk.load_results(y, to, step)};
    };
    sums.begin_walk();
    for_each_step<AHEAD>(walk.begin, walk.reading_end(from), fetch, [&](int step, const auto& read) {
      sums.begin_step(read.factors);
      sums.template add_to_bias<S::WIDTH>(read.factors.at);
      if (SKIPS && !walk.has_sources(from, step)) return;
#pragma unroll
      for (int age = 0; age < Sums::W::LIVE; age++)
        if (!SKIPS || walk.has_results(step, age)) sums.add(age, read.sources);
    });
  });
  sums.finish(walks, walker,
              [&](int tap, int filter, Sum sum) { partial_sum<Sum>(scratch, g, b, walker.part, tap, filter) = sum; });
}

// Those, and x's gradient, in one pass. The sweep is the transpose's: the source is y's gradient, the factors are x,
// and the taps are in reverse order. The bias's gradient sums each walk's Own sources.
template <typename C, typename S, typename Own, int N, int AHEAD, bool SKIPS, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    walk_backward(const typename C::Element* __restrict__ x, const typename C::Element* __restrict__ y,
                  const typename C::Weight* __restrict__ weights, typename C::Element* __restrict__ dx,
                  char* __restrict__ scratch, const __grid_constant__ Geometry g, const __grid_constant__ Backward b,
                  const __grid_constant__ Walks walks, const __grid_constant__ Pixels from,
                  const __grid_constant__ Pixels to, const __grid_constant__ Pixels x_pixels,
                  const __grid_constant__ Filters filters) {
  using Sum = typename C::Sum;
  using Sums = Correlating<typename C::Element, S, N>;
  using W = typename Sums::W;
  const Walker<N> walker(walks);
  Filtering<C, S, N> filtering(walker, dx, to, x, x_pixels);
  filtering.load_filters(weights, nullptr, filters, walks, walker);
  x += walker.channel, y += walker.channel;

  Sums sums;
  walker.for_each_walk(walks, [&](unsigned number) {
    const W walk(walks, number);
    const int end = walk.reading_end(from);
    const auto fetch = [&](int step) {
      return typename Sums::Step{walk.load_sources(y, from, step), walk.load_results(x, x_pixels, step)};
    };
    filtering.begin_walk(), sums.begin_walk();
    for_each_step<AHEAD>(walk.begin, end, fetch, [&](int step, const auto& read) {
      sums.begin_step(read.factors);
      if (walk.has_results(step, Own::ROW))
        sums.template add_to_bias<S::WIDTH / S::Columns::UPSAMPLING>(read.sources.at + Own::PLANE * W::REACH +
                                                                     Own::COLUMN);
#pragma unroll
      for (int age = W::LIVE - 1; age >= 0; age--) {
        if (SKIPS && !walk.has_results(step, age)) continue;
        sums.add(age, read.sources);
        filtering.add(walk, step, age, read.sources);
      }
    });
    filtering.end_walk(walk, end);
  });
  sums.finish(walks, walker, [&](int tap, int filter, Sum sum) {
    partial_sum<Sum>(scratch, g, b, walker.part, tap < W::TAPS ? W::TAPS - 1 - tap : tap, filter) = sum;
  });
}

}  // namespace halotile
