// Short filters, positions adjacent in memory. A thread owns U aligned 16-byte vectors of one output row, and
// reads the aligned vectors of x that cover their windows; L1 serves the overlap between neighbours.
//
// Rows of odd length start anywhere, so a window begins `shift` elements into its first vector. SHIFT gives
// that where it is the same for all rows, and ANY_SHIFT makes each row find its own.
#include "ops/depthwise/kernels/rows.cuh"
#include "ops/depthwise/kernels/sequences.cuh"

namespace halotile {

constexpr int ANY_SHIFT = -1;

// `ids` is empty, or the sequence ids of a causal, undilated filter.
template <typename C, int K, int STRIDE, int DILATION, int SHIFT, int U, int THREADS, typename... Ids>
__global__ void __launch_bounds__(THREADS)
    rows_window(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                const typename C::Bias* __restrict__ bias, const Ids* __restrict__... ids, typename C::Element* __restrict__ y,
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
  if (is_ragged(x - x_offset, x_offset, reach, g.x_low, g.x_high)) load_all(true);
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
    IdWindow<N, bool(sizeof...(Ids))> tokens;
    (tokens.template load_wide<-(K - 1) & 3>(ids + batch * g.ids_batch + first_in + u * step, from - u * step, to - u * step), ...);
#pragma unroll
    for (int j = 0; j < WINDOWS; j++) {
      const int at = u * step * STRIDE + j * DILATION;
      Sum values[N];
      windows[u][j].unpack(values, (shift + j * DILATION) % V, from - at, to - at);
#pragma unroll
      for (int k = 0; k < TAPS; k++) {
#pragma unroll
        for (int v = 0; v < V; v++) {
          if (tokens.joins(v + k, v + K - 1)) sums[v] += values[v * STRIDE + k * DILATION] * taps[j * TAPS + k];
        }
      }
    }
#pragma unroll
    for (int v = 0; v < V; v++) sums[v] = C::activate(tokens.is_token(v + K - 1) ? sums[v] : 0);
    const auto rounded = Vector<T>::rounded(sums);
    const int skip = u ? 0 : out_from, keep = out_to - u * step;
    if (skip == 0 && keep >= V) rounded.store_global(y + u * step);
    else if (keep > 0) rounded.store_part(y + u * step, skip, keep);
  }
}

}  // namespace halotile
