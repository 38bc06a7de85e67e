// Reading rows of any length and alignment with aligned 16-byte loads.
#pragma once
#include "ops/depthwise/kernels/gates.cuh"

namespace halotile {

// Whether the vectors that cover `count` elements from `offset` could leave a tensor that spans [low, high).
template <typename T>
HT_INLINE bool is_ragged(const T* tensor, i64 offset, i64 count, i64 low, i64 high) {
  return (offset - VECTOR<T> < low && phase_of(tensor, low)) ||
         (offset + count + VECTOR<T> > high && phase_of(tensor, high));
}

// N consecutive elements of a row, from any position.
template <typename T, int N, bool SHIFT_VARIES>
struct RowWindow {
  static constexpr int V = VECTOR<T>, VECTORS = ceil_div(N + V - 1, V);
  Pack<T, VECTORS * V> raw;

  // The row's elements lie at offsets [from, to) from `start`. A vector that crosses an end of the row is
  // read whole, and masked later, unless `exact` says that it could leave the tensor.
  HT_INLINE void load(const T* start, int shift, int from, int to, bool exact) {
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      const int offset = i * V - shift;
      Vector<T> vector{};
      if (exact)
        vector = Vector<T>::load_part(start + offset, from - offset, to - offset);
      else if (offset < N && offset + V > from && offset < to)
        vector = Vector<T>::load(start + offset);
#pragma unroll
      for (int w = 0; w < 4; w++) raw.word[4 * i + w] = vector.word[w];
    }
  }

  HT_INLINE void unpack(sum_t<T> (&values)[N], int shift, int from, int to) {
    if constexpr (SHIFT_VARIES) raw.drop_front(shift);
#pragma unroll
    for (int i = 0; i < N; i++) values[i] = raw[SHIFT_VARIES ? i : i + shift];
    if (from > 0 || to < N) {
#pragma unroll
      for (int i = 0; i < N; i++) values[i] = i >= from && i < to ? values[i] : 0;
    }
  }
};

// A gate's row, from some position on.
template <typename T>
struct RowStart {
  const T* first = nullptr;
  bool needs_exact_loads = false;  // Within `reach` elements.

  RowStart() = default;
  HT_INLINE RowStart(const T* array, const Layout& layout, i64 batch, i64 channel, i64 position, i64 reach) {
    const i64 offset = layout.offset(batch, channel, 0) + position;
    first = array + offset, needs_exact_loads = is_ragged(array, offset, reach, layout.low, layout.high);
  }
};

}  // namespace halotile
