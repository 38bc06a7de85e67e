// A convolution, a transpose, or a gradient's way back through an activation. walks.cuh explains the steps.
//
// A thread holds its filters, and the sums of each age. A step makes each sum one older as it adds to it, so none is
// ever moved.
#include "ops/depthwise/spatial/kernels/walks.cuh"

namespace halotile {

// The block reads its filters together: by itself, each lane would read a line of its own.
template <typename C, typename S, int N, int TAPS>
HT_INLINE void load_filters(typename C::Sum (&own)[TAPS][N], const typename C::Weight* weights, const Filters& filters,
                            const Walks& walks, const Walker<N>& walker) {
  constexpr int PITCH = TAPS | 1, WIDTH = S::Columns::TAPS;
  auto* const staged = shared_at<typename C::Sum>(0);
  const int count = min(int(walks.lanes.value) * N, walks.channels - walker.first_of_group);
  stage_in_batches(
      count * TAPS,
      [&](unsigned i) { return weights[filters.offset<S>(walker.first_of_group + i / TAPS, i % TAPS / WIDTH, i % WIDTH)]; },
      [&](unsigned i, auto weight) { staged[i / TAPS * PITCH + i % TAPS] = widen(weight); });
  __syncthreads();
  const int first = walker.is_real ? walker.lane * N : 0;
#pragma unroll
  for (int i = 0; i < TAPS * N; i++) own[i / N][i % N] = staged[(first + i % N) * PITCH + i / N];
}

// With TIMES_SLOPE, `outer` is the gradient. With SKIPS, no work is spent on the sums of rows outside a band, at the
// price of a branch for each age.
template <typename C, typename S, int N, int AHEAD, bool SKIPS, bool TIMES_SLOPE, int REGISTERS>
__global__ void __launch_bounds__(threads_with(REGISTERS), 1)
    walk_convolve(const typename C::Element* __restrict__ source, const typename C::Weight* __restrict__ weights,
                  const typename C::Bias* __restrict__ bias, const typename C::Element* __restrict__ outer,
                  typename C::Element* __restrict__ result, const __grid_constant__ Walks walks,
                  const __grid_constant__ Pixels from, const __grid_constant__ Pixels to,
                  const __grid_constant__ Pixels outer_pixels, const __grid_constant__ Filters filters) {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  using W = Walk<T, S, N>;
  constexpr int LIVE = W::LIVE, UP = W::UP, WIDTH = S::WIDTH;
  const Walker<N> walker(walks);
  Sum taps[S::Planes::TAPS * S::Rows::TAPS * S::Columns::TAPS][N], biases[N];
#pragma unroll
  for (int n = 0; n < N; n++) biases[n] = bias && walker.is_real ? Sum(widen(bias[(walker.channel + n) * filters.bias_step])) : 0;
  load_filters<C, S>(taps, weights, filters, walks, walker);
  source += walks.fan_out.divide(walker.channel), outer += walker.channel, result += walker.channel;

  walker.for_each_walk(walks, [&](unsigned number) {
    const W walk(walks, number);
    Sum sums[LIVE][UP][WIDTH][N];
    const auto start_from = [&](int age, bool has_younger) {
#pragma unroll
      for (int i = 0; i < UP * WIDTH * N; i++) {
        const int row = i / N / WIDTH, column = i / N % WIDTH, n = i % N;
        sums[age][row][column][n] = has_younger ? sums[max(age - 1, 0)][row][column][n] : biases[n];
      }
    };
#pragma unroll
    for (int age = 0; age < LIVE; age++) start_from(age, false);

    const auto finish = [&](int step) {
#pragma unroll
      for (int row = 0; row < UP; row++) {
        typename W::Results gradients{};
        if constexpr (TIMES_SLOPE) gradients = walk.load_results(outer, outer_pixels, step, row);
        walk.for_each_result(result, to, step, row, [&](bool exists, int column, T* pixel) {
          Sum values[N];
#pragma unroll
          for (int n = 0; n < N; n++) {
            const Sum sum = sums[LIVE - 1][row][column][n];
            values[n] = TIMES_SLOPE ? gradients.at[column][n] * C::slope(sum) : C::activate(sum);
          }
          Pack<T, N>::rounded(values).store_global_if(exists, pixel);
        });
      }
    };

    const int end = walk.reading_end(from);
    const auto fetch = [&](int step) { return walk.load_sources(source, from, step); };
    for_each_step<AHEAD>(walk.reading_begin(from), end, fetch, [&](int step, const auto& sources) {
#pragma unroll
      for (int age = LIVE - 1; age >= 0; age--) {
        if (SKIPS && !walk.has_results(step, age)) continue;
        start_from(age, age > 0);
        W::for_each_product(sources, age, [&](int row, int column, int n, int tap, Sum sample) {
          sums[age][row][column][n] += sample * taps[tap][n];
        });
        if (age == LIVE - 1) finish(step - age);
      }
    });

    // The padding below adds nothing to the last sums.
#pragma unroll 1
    for (int step = end; step < walk.end + LIVE - 1; step++) {
#pragma unroll
      for (int age = LIVE - 1; age >= 0; age--) start_from(age, age > 0);
      finish(step - (LIVE - 1));
    }
  });
}

}  // namespace halotile
