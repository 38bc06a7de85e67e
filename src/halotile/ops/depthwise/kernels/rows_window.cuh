// Short filters, positions adjacent in memory. A thread owns U aligned 16-byte vectors of one output row, and
// reads the aligned vectors of x that cover their windows; L1 serves the overlap between neighbours.
//
// Rows of odd length start anywhere, so a window begins `shift` elements into its first vector. SHIFT gives
// that where it is the same for all rows, and ANY_SHIFT makes each row find its own.
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

constexpr int ANY_SHIFT = -1;

// N consecutive elements of a row, from any position.
template <typename T, int N, bool SHIFT_VARIES> struct RowWindow {
  static constexpr int V = VECTOR<T>, VECTORS = ceil_div(N + V - 1, V);
  Pack<T, VECTORS * V> raw;

  // The row's elements lie at offsets [from, to) from `start`. A vector that crosses an end of the row is
  // read whole, and masked later, unless `exact` says that it could leave the tensor.
  HT_INLINE void load(const T* start, int shift, int from, int to, bool exact) {
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      const int offset = i * V - shift;
      Vector<T> vector{};
      if (exact) vector = Vector<T>::load_part(start + offset, from - offset, to - offset);
      else if (offset < N && offset + V > from && offset < to) vector = Vector<T>::load(start + offset);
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

template <typename C, int K, int STRIDE, int DILATION, int SHIFT, int U, int THREADS>
__global__ void __launch_bounds__(THREADS)
    rows_window(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ y,
                const Geometry g, const Tiling tiling) {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  constexpr int V = VECTOR<T>, SPREAD = (V - 1) * STRIDE + 1;
  // Taps close together share a window. Taps far apart get one each, and the gaps are never read.
  constexpr int WINDOWS = DILATION > SPREAD ? K : 1, TAPS = K / WINDOWS, N = SPREAD + (TAPS - 1) * DILATION;
  constexpr int FAR = 1 << 30;

  unsigned index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= tiling.count) return;
  const unsigned lane = tiling.lanes.pop(index), tile = tiling.tiles.pop(index);
  const unsigned channel = tiling.channels.pop(index), batch = index;
  const int step = tiling.lanes.value * V;  // Between this thread's vectors, in outputs.

  y += batch * g.y_batch + channel * g.y_channel;
  const i64 first_out = i64(tile) * U * step + lane * V - phase_of(y), first_in = first_out * STRIDE - g.left;
  const i64 x_offset = batch * g.x_batch + tiling.multiplier.divide(channel) * g.x_channel + first_in;
  const int from = clamp_to(-first_in, -FAR, FAR), to = clamp_to(g.length - first_in, -FAR, FAR);
  const int out_from = clamp_to(-first_out, 0, V), out_to = clamp_to(g.out_length - first_out, 0, FAR);
  const int shift = SHIFT == ANY_SHIFT ? phase_of(x, x_offset) : SHIFT;
  x += x_offset;
  y += first_out;

  RowWindow<T, N, SHIFT == ANY_SHIFT> windows[U][WINDOWS];
  const auto load_all = [&](bool exact) {
#pragma unroll
    for (int u = 0; u < U; u++) {
#pragma unroll
      for (int j = 0; j < WINDOWS; j++) {
        const int at = u * step * STRIDE + j * DILATION;
        windows[u][j].load(x + at, (shift + j * DILATION) % V, from - at, to - at, exact);
      }
    }
  };
  const int reach = (U - 1) * step * STRIDE + SPREAD + (K - 1) * DILATION;
  const bool ragged_low = x_offset - V < g.x_low && phase_of(x, g.x_low - x_offset);
  const bool ragged_high = x_offset + reach + V > g.x_high && phase_of(x, g.x_high - x_offset);
  if (ragged_low || ragged_high) load_all(true);
  else load_all(false);

  Sum taps[K];
#pragma unroll
  for (int k = 0; k < K; k++) taps[k] = widen(w[channel * g.w_channel + k * g.w_tap]);
  const Sum start = bias_of<C>(bias, g, channel);

#pragma unroll
  for (int u = 0; u < U; u++) {
    Sum sums[V];
#pragma unroll
    for (int v = 0; v < V; v++) sums[v] = start;
#pragma unroll
    for (int j = 0; j < WINDOWS; j++) {
      const int at = u * step * STRIDE + j * DILATION;
      Sum values[N];
      windows[u][j].unpack(values, (shift + j * DILATION) % V, from - at, to - at);
#pragma unroll
      for (int k = 0; k < TAPS; k++) {
#pragma unroll
        for (int v = 0; v < V; v++) sums[v] += values[v * STRIDE + k * DILATION] * taps[j * TAPS + k];
      }
    }
#pragma unroll
    for (int v = 0; v < V; v++) sums[v] = C::activate(sums[v]);
    const auto rounded = Vector<T>::rounded(sums);
    const int skip = u ? 0 : out_from, keep = out_to - u * step;
    if (skip == 0 && keep >= V) rounded.store_global(y + u * step);
    else if (keep > 0) rounded.store_part(y + u * step, skip, keep);
  }
}

}  // namespace halotile
