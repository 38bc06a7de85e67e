// A thread's part of a convolution: its filters, and the sums of each age. A step makes each sum one older as it adds
// to it, so none is ever moved.
#pragma once
#include "ops/depthwise/spatial/kernels/walks.cuh"

namespace halotile {

// With TIMES_SLOPE, the results are a gradient, `outer`, taken back through the activation.
template <typename C, typename S, int N, bool TIMES_SLOPE = false>
struct Filtering {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  using W = Walk<T, S, N>;
  static constexpr int LIVE = W::LIVE, UP = W::UP, WIDTH = S::WIDTH;

  Sum taps[W::TAPS][N], biases[N];
  T* result;
  const T* outer;
  const Pixels &to, &outer_pixels;
  Sum sums[LIVE][UP][WIDTH][N];

  HT_INLINE Filtering(const Walker<N>& walker, T* result, const Pixels& to, const T* outer, const Pixels& outer_pixels)
      : result(result + walker.channel), outer(outer + walker.channel), to(to), outer_pixels(outer_pixels) {}

  // The block reads its filters together: by itself, each lane would read a line of its own.
  HT_INLINE void load_filters(const typename C::Weight* weights, const typename C::Bias* bias, const Filters& filters,
                              const Walks& walks, const Walker<N>& walker) {
    constexpr int TAPS = W::TAPS, PITCH = TAPS | 1, ROW = S::Columns::TAPS;
#pragma unroll
    for (int n = 0; n < N; n++)
      biases[n] = bias && walker.is_real ? Sum(widen(bias[(walker.channel + n) * filters.bias_step])) : 0;
    Sum* const staged = shared_at<Sum>(0);
    const int count = min(int(walks.lanes.value) * N, walks.channels - walker.first_of_group);
    stage_in_batches(
        count * TAPS,
        [&](unsigned i) {
          return weights[filters.offset<S>(walker.first_of_group + i / TAPS, i % TAPS / ROW, i % ROW)];
        },
        [&](unsigned i, auto weight) { staged[i / TAPS * PITCH + i % TAPS] = widen(weight); });
    __syncthreads();
    const int first = walker.is_real ? walker.lane * N : 0;
#pragma unroll
    for (int i = 0; i < TAPS * N; i++) taps[i / N][i % N] = staged[(first + i % N) * PITCH + i / N];
  }

  HT_INLINE void begin_walk() {
#pragma unroll
    for (int age = 0; age < LIVE; age++) start(age, false);
  }

  // A step takes its ages from the oldest down.
  HT_INLINE void add(const W& walk, int step, int age, const typename W::Sources::Values& sources) {
    start(age, age > 0);
    W::for_each_product(sources, age, [&](int row, int column, int n, int tap, Sum sample) {
      sums[age][row][column][n] += sample * taps[tap][n];
    });
    if (age == LIVE - 1) store_oldest(walk, step);
  }

  // The steps from `first` on lie in the padding, which adds nothing to the last sums.
  HT_INLINE void end_walk(const W& walk, int first) {
#pragma unroll 1
    for (int step = first; step < walk.end + LIVE - 1; step++) {
#pragma unroll
      for (int age = LIVE - 1; age >= 0; age--) start(age, age > 0);
      store_oldest(walk, step);
    }
  }

 private:
  HT_INLINE void start(int age, bool from_younger) {
#pragma unroll
    for (int i = 0; i < UP * WIDTH * N; i++) {
      const int row = i / N / WIDTH, column = i / N % WIDTH, n = i % N;
      sums[age][row][column][n] = from_younger ? sums[max(age - 1, 0)][row][column][n] : biases[n];
    }
  }

  HT_INLINE void store_oldest(const W& walk, int step) const {
    typename W::Results gradients{};
    if constexpr (TIMES_SLOPE) gradients = walk.load_results(outer, outer_pixels, step - (LIVE - 1));
    walk.for_each_result(result, to, step - (LIVE - 1), [&](bool exists, int row, int column, T* pixel) {
      Sum values[N];
#pragma unroll
      for (int n = 0; n < N; n++) {
        const Sum sum = sums[LIVE - 1][row][column][n];
        values[n] = TIMES_SLOPE ? gradients.at[row * WIDTH + column][n] * C::slope(sum) : C::activate(sum);
      }
      Pack<T, N>::rounded(values).store_global_if(exists, pixel);
    });
  }
};

}  // namespace halotile
