// Short and medium filters, channels adjacent in memory. A thread owns V channels and walks a run of outputs, TILE
// at a time, with the last K of g in registers. Each step completes the dx that lies under its first tap.
#include "ops/depthwise/kernels/backward.cuh"

namespace halotile {

// V = 1 takes any strides.
template <typename C, int K, int V, int TILE, bool MASKED, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM) backward_channels(HT_BACKWARD_PARAMETERS) {
  using Sum = typename C::Sum;
  using Channels = Pack<typename C::Element, V>;
  constexpr int HALO = K - 1, INPUTS = TILE + (C::HAS_SILU ? HALO : 0);
  __shared__ Sum of_warp[WARPS][K + 1][V * WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  i64 part = blockIdx.x;
  const i64 first_channel = pop(part, ceil_div(g.channels, V * WARP)) * V * WARP, channel = first_channel + lane * V;
  i64 batch = part;
  const i64 start = (pop(batch, b.pieces) * WARPS + warp) * b.run;

  Sum sums[K + 1][V] = {};
  if (channel < g.channels && start < b.steps) {
    Sum taps[K][V], biases[V], window[HALO + TILE][V] = {};
    unsigned masks[HALO + TILE] = {};
#pragma unroll
    for (int i = 0; i < K * V; i++) taps[i / V][i % V] = widen(w[(channel + i % V) * g.w_channel + i / V * g.w_tap]);
#pragma unroll
    for (int v = 0; v < V; v++) biases[v] = bias_of<C>(bias, g, channel + v);
    x += batch * g.x_batch + (start - g.left) * g.x_step + channel * (V == 1 ? g.x_channel : 1);
    dx += batch * b.dx_batch + (start - g.left) * b.dx_step + channel * (V == 1 ? b.dx_channel : 1);
    dy += batch * g.y_batch + start * g.y_step + channel * (V == 1 ? g.y_channel : 1);
    const unsigned* all_masks = reinterpret_cast<const unsigned*>(scratch + b.masks_at) + batch * g.out_length + start;

    // Positions count from the run's start.
    const int steps = min(b.run, b.steps - start), far = steps + TILE + K;
    const int x_from = clamp_to(g.left - start, C::HAS_SILU ? -HALO : 0, far), x_to = clamp_to(g.length + g.left - start, x_from, far);
    const int y_from = clamp_to(-start, -HALO, 0), y_to = clamp_to(g.out_length - start, y_from, far);
    const int x_bytes = g.x_step * sizeof(*x), dx_bytes = b.dx_step * sizeof(*x), dy_bytes = g.y_step * sizeof(*x);
#pragma unroll 1
    for (int at = -round_up(-y_from, TILE); at < steps; at += TILE) {
      const auto has_x = [&](int i) { return unsigned(at + i - x_from) < unsigned(x_to - x_from); };
      const auto has_y = [&](int i) { return unsigned(at + i - y_from) < unsigned(y_to - y_from); };
      Channels inputs[INPUTS], given[TILE];
#pragma unroll
      for (int i = 0; i < INPUTS; i++) inputs[i] = has_x(i) ? Channels::load(advance(x, at + i, x_bytes)) : Channels{};
#pragma unroll
      for (int i = 0; i < TILE; i++) {
        given[i] = has_y(i) ? Channels::load(advance(dy, at + i, dy_bytes)) : Channels{};
        if constexpr (MASKED) masks[HALO + i] = has_y(i) ? all_masks[at + i] : 0;
      }
      const auto counts = [&](int output, int k) { return !MASKED || masks[HALO + output] >> k & 1; };

#pragma unroll
      for (int i = 0; i < TILE; i++) {
#pragma unroll
        for (int v = 0; v < V; v++) {
          Sum own = given[i][v];
          if constexpr (C::HAS_SILU) {
            Sum z = biases[v];
#pragma unroll
            for (int k = 0; k < K; k++) z = counts(i, k) ? z + inputs[i + k][v] * taps[k][v] : z;
            own *= silu_slope(z);
          }
          window[HALO + i][v] = (!C::HAS_SILU || has_y(i)) && counts(i, HALO) ? own : 0;
        }
        if (at < 0) continue;
        Sum results[V] = {};
#pragma unroll
        for (int v = 0; v < V; v++) {
          sums[K][v] += window[HALO + i][v];
#pragma unroll
          for (int k = 0; k < K; k++) {
            if (counts(i - k, k)) results[v] += taps[k][v] * window[HALO + i - k][v], sums[k][v] += inputs[i][v] * window[HALO + i - k][v];
          }
        }
        if (has_x(i)) Channels::rounded(results).store_global(advance(dx, at + i, dx_bytes));
      }
#pragma unroll
      for (int i = 0; i < HALO * V; i++) window[i / V][i % V] = window[TILE + i / V][i % V], masks[i / V] = masks[TILE + i / V];
    }
  }

#pragma unroll
  for (int i = 0; i < (K + 1) * V; i++) of_warp[warp][i / V][lane * V + i % V] = sums[i / V][i % V];
  __syncthreads();
  for (int i = threadIdx.x; i < (K + 1) * V * WARP; i += WARPS * WARP) {
    const int tap = i / (V * WARP), own = i % (V * WARP);
    Sum sum = 0;
    for (int other = 0; other < WARPS; other++) sum += of_warp[other][tap][own];
    if (first_channel + own < g.channels) reinterpret_cast<Sum*>(scratch + b.partial_at)[(part * (K + 1) + tap) * g.channels + first_channel + own] = sum;
  }
}

}  // namespace halotile
