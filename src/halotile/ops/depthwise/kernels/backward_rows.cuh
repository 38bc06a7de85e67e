// Short and medium filters, positions adjacent in memory. A warp walks a run of one row. A lane owns U vectors of
// dx at a time, and works out the g that they need; L1 serves the overlap between neighbours.
#include "ops/depthwise/kernels/backward.cuh"

namespace halotile {

// Elements FROM to FROM + N past a vector's boundary, with zeros outside the row.
// ALIGNED promises adjacent elements, and rows of whole, aligned vectors.
template <typename T, int FROM, int N, bool ALIGNED> struct Stretch {
  static constexpr int V = VECTOR<T>, LEAD = ALIGNED ? (FROM % V + V) % V : 0, WIDTH = ALIGNED ? V : 1;
  Pack<T, WIDTH> pieces[ceil_div(LEAD + N, WIDTH)];

  HT_INLINE void load(const T* row, i64 step, int at, int from, int to) {
#pragma unroll
    for (int i = 0; i < ceil_div(LEAD + N, WIDTH); i++) {
      const int own = at + FROM - LEAD + i * WIDTH;
      pieces[i] = own >= from && own < to ? Pack<T, WIDTH>::load(row + own * (ALIGNED ? 1 : step)) : Pack<T, WIDTH>{};
    }
  }
  HT_INLINE sum_t<T> operator[](int i) const { return pieces[(LEAD + i) / WIDTH][(LEAD + i) % WIDTH]; }
};

// SHIFT is the left padding modulo a vector.
template <typename C, int K, int SHIFT, int U, bool ALIGNED, bool MASKED, int WARPS>
__global__ void __launch_bounds__(WARPS* WARP) backward_rows(HT_BACKWARD_PARAMETERS) {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  constexpr int V = VECTOR<T>, HALO = K - 1, LEAD = C::HAS_SILU ? HALO : 0, FAR = 1 << 30;
  const int lane = threadIdx.x % WARP;
  i64 batch = i64(blockIdx.x) * WARPS + threadIdx.x / WARP;
  const i64 piece = pop(batch, b.pieces), channel = pop(batch, g.channels);
  if (batch >= g.batch) return;

  // Positions count from the run's start in x, and from the vector that holds its first output in dy.
  const i64 start = b.first + piece * b.run, out_start = start + g.left - SHIFT;
  const int steps = min(b.run, b.steps - piece * b.run);
  const int x_from = clamp_to(-start, -FAR, FAR), x_to = clamp_to(g.length - start, -FAR, FAR);
  const int y_from = clamp_to(-out_start, -FAR, FAR), y_to = clamp_to(g.out_length - out_start, -FAR, FAR);
  x += batch * g.x_batch + channel * g.x_channel + start * g.x_step;
  dx += batch * b.dx_batch + channel * b.dx_channel + start * b.dx_step;
  dy += batch * g.y_batch + channel * g.y_channel + out_start * g.y_step;
  const unsigned* all_masks = reinterpret_cast<const unsigned*>(scratch + b.masks_at) + batch * g.out_length + out_start;
  Sum taps[K], sums[K + 1] = {};
#pragma unroll
  for (int k = 0; k < K; k++) taps[k] = widen(w[channel * g.w_channel + k * g.w_tap]);
  const Sum offset = bias_of<C>(bias, g, channel);

#pragma unroll 1
  for (int first = lane * V; first < steps; first += U * WARP * V) {
    Stretch<T, -LEAD, V + 2 * LEAD, ALIGNED> inputs[U];
    Stretch<T, SHIFT - HALO, V + HALO, ALIGNED> given[U];
#pragma unroll
    for (int u = 0; u < U; u++) {
      inputs[u].load(x, g.x_step, first + u * WARP * V, x_from, x_to);
      given[u].load(dy, g.y_step, first + u * WARP * V, y_from, y_to);
    }
#pragma unroll
    for (int u = 0; u < U; u++) {
      const int at = first + u * WARP * V;
      if (at >= steps) break;
      Sum window[V + HALO], results[V] = {};
      unsigned masks[V + HALO];
#pragma unroll
      for (int i = 0; i < V + HALO; i++) {
        const int output = at + SHIFT - HALO + i;
        const bool exists = output >= y_from && output < y_to;
        masks[i] = !MASKED ? ~0u : exists ? all_masks[output] : 0;
        window[i] = masks[i] ? given[u][i] : 0;
        if constexpr (C::HAS_SILU) {
          Sum z = offset;
#pragma unroll
          for (int k = 0; k < K; k++) z = masks[i] >> k & 1 ? z + inputs[u][i + k] * taps[k] : z;
          window[i] = exists ? window[i] * silu_slope(z) : 0;
        }
      }
#pragma unroll
      for (int v = 0; v < V; v++) {
        sums[K] += window[HALO + v];
#pragma unroll
        for (int k = 0; k < K; k++) {
          const int i = HALO + v - k;
          if (masks[i] >> k & 1) results[v] += taps[k] * window[i], sums[k] += inputs[u][LEAD + v] * window[i];
        }
      }
      if (!ALIGNED) Vector<T>::rounded(results).store_part(dx + at, x_from - at, x_to - at);
      else if (at >= x_from && at < x_to) Vector<T>::rounded(results).store_global(dx + at);
    }
  }
#pragma unroll
  for (int k = 0; k <= K; k++) {
    const Sum sum = warp_sum(sums[k]);
    if (lane == 0) reinterpret_cast<Sum*>(scratch + b.partial_at)[((batch * b.pieces + piece) * (K + 1) + k) * g.channels + channel] = sum;
  }
}

}  // namespace halotile
