// The cores of box_gradient. Each keeps one filter's sums in registers from tile to tile, for the taps that S has, and
// at the end calls keep(tap plane, tap row, tap, sum) in some lane. It returns the bias's sum, which takes the
// results' box with SUMS_RESULTS, and whatever add_to_bias is given.
#pragma once
#include "ops/common/complex.cuh"
#include "ops/depthwise/spatial/kernels/products.cuh"

namespace halotile {

// For float32 and float64. A thread takes an item.
template <typename T, typename S>
struct GradientByFma {
  static constexpr int ITEMS = WARP, V = VECTOR<T>;
  static constexpr int TAP_PLANES = S::Planes::TAPS, TAP_ROWS = S::Rows::TAPS, TAPS = S::Columns::TAPS;
  static constexpr int ROOM = 0;

  T sums[TAP_PLANES][TAP_ROWS][TAPS] = {}, total = 0;

  template <bool SUMS_RESULTS>
  HT_INLINE void add(const Item<T, S>& item, const Box& from, int source_channel, const View<T>& results) {
    if (!item.is_real) return;
    if constexpr (SUMS_RESULTS) add_to_bias(item, results);
    Vector<T> gradients[S::HEIGHT][S::WIDTH / V];
#pragma unroll
    for (int row = 0; row < S::HEIGHT; row++) {
#pragma unroll
      for (int i = 0; i < S::WIDTH / V; i++) gradients[row][i] = Vector<T>::load(results.vector(row, i));
    }
#pragma unroll
    for (int plane = 0; plane < TAP_PLANES; plane++) {
      const View<T> source = item.sources(from, source_channel, plane);
      for_each_product<T, S, TAP_ROWS>(source, [&](int row, int column, int tap_row, int tap, T sample) {
        sums[plane][tap_row][tap] += sample * gradients[row][column / V][column % V];
      });
    }
  }

  HT_INLINE void add_to_bias(const Item<T, S>& item, const View<T>& gradients) {
    if (!item.is_real) return;
    T of_item = 0;
#pragma unroll
    for (int i = 0; i < S::HEIGHT * S::WIDTH / V; i++) {
      const auto vector = Vector<T>::load(gradients.vector(i / (S::WIDTH / V), i % (S::WIDTH / V)));
#pragma unroll
      for (int k = 0; k < V; k++) of_item += vector[k];
    }
    total += of_item;
  }

  template <typename Keep>
  HT_INLINE T finish(char*, Keep keep) const {
    constexpr int COUNT = TAP_PLANES * TAP_ROWS * TAPS;
    const int lane = threadIdx.x % WARP;
    T own = 0;  // Lane i gets sum i of every 32.
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const T sum = warp_sum(sums[i / TAPS / TAP_ROWS][i / TAPS % TAP_ROWS][i % TAPS]);
      own = lane == i % WARP ? sum : own;
      const int kept = i / WARP * WARP + lane;
      if ((i % WARP == WARP - 1 || i == COUNT - 1) && kept < COUNT)
        keep(kept / TAPS / TAP_ROWS, kept / TAPS % TAP_ROWS, kept % TAPS, own);
    }
    return warp_sum(total);
  }
};

// On tensor cores, for 16-bit samples. A warp takes 16 items, and the product sums over them: source column m times
// result column n. That belongs to the tap at their distance, so a tap's gradient is a diagonal, added up at the end.
template <typename T, typename S>
struct GradientByMma {
  using B = Blocks<T, S>;
  using Columns = typename S::Columns;
  static_assert(S::WIDTH == 8, "one strip");
  static constexpr int ITEMS = B::ITEMS, TAP_PLANES = S::Planes::TAPS, TAP_ROWS = S::Rows::TAPS;
  static constexpr int PITCH = 9, ROOM = 16 * B::PAIRS * PITCH * 4;  // Bytes for a warp to add diagonals in.

  float sums[TAP_PLANES][TAP_ROWS][B::PAIRS][4] = {}, totals[4] = {};

  template <bool SUMS_RESULTS>
  HT_INLINE void add(const Item<T, S>& item, const Box& from, int source_channel, const View<T>& results) {
    unsigned gradients[S::HEIGHT][2];
#pragma unroll
    for (int row = 0; row < S::HEIGHT; row++) {
      load_matrices<2, true>(gradients[row], results.vector(row, 0));
      if constexpr (SUMS_RESULTS) add_to_totals(gradients[row]);
    }
#pragma unroll
    for (int plane = 0; plane < TAP_PLANES; plane++) {
      const View<T> source = item.sources(from, source_channel, plane);
      for_each_matrix<T, S, TAP_ROWS, true>(source, [&](int row, int tap_row, const B& blocks) {
#pragma unroll
        for (int pair = 0; pair < B::PAIRS; pair++) {
          const auto &first = blocks.words[2 * pair], &second = blocks.words[2 * pair + 1];
          const unsigned samples[4] = {first[0], second[0], first[1], second[1]};
          if (B::is_pair_used(pair)) mma_16x8x16<T>(sums[plane][tap_row][pair], samples, gradients[row]);
        }
      });
    }
  }

  HT_INLINE void add_to_bias(const Item<T, S>&, const View<T>& gradients) {
#pragma unroll
    for (int row = 0; row < S::HEIGHT; row++) {
      unsigned words[2];
      load_matrices<2, true>(words, gradients.vector(row, 0));
      add_to_totals(words);
    }
  }

  HT_INLINE void add_to_totals(const unsigned* gradients) {
    constexpr unsigned ONES = is_same<T, __half> ? 0x3c003c00 : 0x3f803f80;
    const unsigned ones[4] = {ONES, ONES, ONES, ONES};
    mma_16x8x16<T>(totals, ones, gradients);
  }

  template <typename Keep>
  HT_INLINE float finish(char* room, Keep keep) const {
    const int lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4;
    float* const products = reinterpret_cast<float*>(room);
#pragma unroll
    for (int i = 0; i < TAP_PLANES * TAP_ROWS; i++) {
      const int plane = i / TAP_ROWS, tap_row = i % TAP_ROWS;
#pragma unroll
      for (int k = 0; k < 4 * B::PAIRS; k++)
        if (B::is_pair_used(k / 4))
          products[(8 * (k / 2) + g) * PITCH + 2 * t + k % 2] = sums[plane][tap_row][k / 4][k % 4];
      __syncwarp();
#pragma unroll 1
      for (int tap = lane; tap < Columns::TAPS; tap += WARP) {
        float sum = 0;
#pragma unroll
        for (int n = 0; n < 8; n++) sum += products[B::place_of(Columns::source_of(n, tap)) * PITCH + n];
        keep(plane, tap_row, tap, sum);
      }
      __syncwarp();
    }
    return warp_sum(g == 0 ? totals[0] + totals[1] : 0.0f);
  }
};

}  // namespace halotile
