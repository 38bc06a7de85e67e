// Short and medium filters, positions adjacent in memory. A warp walks a run of one row. A lane owns one aligned
// vector of dx at a time, and works out the g that it needs; L1 serves the overlap between neighbours.
#include "ops/common/ptx.cuh"
#include "ops/depthwise/kernels/backward.cuh"
#include "ops/depthwise/kernels/rows.cuh"

namespace halotile {

// INNER_LEFT is the left padding, up to K - 1. ALIGNED promises that this is all of it, and that every row of each
// array is made of whole, aligned vectors.
template <typename C, int K, int INNER_LEFT, bool ALIGNED, bool HAS_IDS, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM) backward_rows(HT_BACKWARD_PARAMETERS) {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  constexpr int V = VECTOR<T>, HALO = K - 1, LEAD = C::HAS_ACTIVATION ? HALO : 0, FAR = 1 << 30;
  const int lane = threadIdx.x % WARP;
  i64 batch = i64(blockIdx.x) * WARPS + threadIdx.x / WARP;
  const i64 piece = pop(batch, b.pieces), channel = pop(batch, g.channels);
  if (batch >= g.batch) return;

  // Each array's positions count from where the run's first window starts in it.
  const i64 x_row = batch * g.x_batch + channel * g.x_channel, y_row = batch * g.y_batch + channel * g.y_channel;
  dx += batch * b.dx_batch + channel * b.dx_channel;
  const i64 start = b.first + piece * b.run - (ALIGNED ? 0 : phase_of(dx)), x_start = start - LEAD, y_start = start + g.left - HALO;
  const int steps = min(b.run, b.steps - start);
  const int x_from = clamp_to(-x_start, -FAR, FAR), x_to = clamp_to(g.length - x_start, -FAR, FAR);
  const int y_from = clamp_to(-y_start, -FAR, FAR), y_to = clamp_to(g.out_length - y_start, -FAR, FAR);
  const bool exact = !ALIGNED && (is_ragged(x, x_row, g.length, g.x_low, g.x_high) || is_ragged(dy, y_row, g.out_length, b.dy_low, b.dy_high));
  x += x_row + x_start, dy += y_row + y_start, dx += start;
  const int x_shift = ALIGNED ? (K * V - LEAD) % V : phase_of(x), y_shift = ALIGNED ? (K * V + INNER_LEFT - HALO) % V : phase_of(dy);

  // Shifting windows takes registers, and so leaves too few warps to hide a load. Those are fetched a step ahead.
  constexpr bool AHEAD = !ALIGNED;
  // With much arithmetic for each byte, too few warps are waiting on loads to keep the memory busy.
  constexpr bool PREFETCHES = sizeof(T) == 2 && (C::HAS_ACTIVATION || K > 4);
  RowWindow<T, V + 2 * LEAD, !ALIGNED> next_x;
  RowWindow<T, V + HALO, !ALIGNED> next_dy;
  const auto fetch = [&](int at, bool exact) {
    next_x.load(x + at, x_shift, x_from - at, x_to - at, exact);
    next_dy.load(dy + at, y_shift, y_from - at, y_to - at, exact);
  };
  Sum taps[K], sums[K + 1] = {};
#pragma unroll
  for (int k = 0; k < K; k++) taps[k] = widen(w[channel * g.w_channel + k * g.w_tap]);
  const Sum offset = bias_of<C>(bias, g, channel);

#pragma unroll 1
  for (int at = (lane - AHEAD * WARP) * V; at < steps; at += WARP * V) {
    Sum inputs[V + 2 * LEAD], window[V + HALO], results[V] = {};
    if (!AHEAD) fetch(at, false);
    if (const int later = at + 2 * WARP * V; PREFETCHES && later < steps) prefetch_line(x + later + LEAD), prefetch_line(dy + later + HALO);
    if (!AHEAD || at >= 0) next_x.unpack(inputs, x_shift, x_from - at, x_to - at), next_dy.unpack(window, y_shift, y_from - at, y_to - at);
    if (const int next = at + WARP * V; AHEAD && next < steps) exact ? fetch(next, true) : fetch(next, false);
    if (AHEAD && at < 0) continue;

    IdWindow<V + 2 * HALO, HAS_IDS> tokens;
    tokens.template load_wide<-HALO & 3>(ids + batch * g.ids_batch + start + at - HALO, x_from + HALO - LEAD - at, x_to + HALO - LEAD - at);
#pragma unroll
    for (int i = 0; i < V + HALO; i++) {
      if constexpr (C::HAS_ACTIVATION) {
        Sum z = offset;
#pragma unroll
        for (int k = 0; k < K; k++) z = tokens.joins(i + k, i + HALO) ? z + inputs[i + k] * taps[k] : z;
        window[i] *= C::slope(z);
      }
      if (!tokens.is_token(i + HALO)) window[i] = 0;
    }
#pragma unroll
    for (int v = 0; v < V; v++) {
      sums[K] += window[HALO - INNER_LEFT + v];
#pragma unroll
      for (int k = 0; k < K; k++) {
        const Sum own = window[HALO + v - k];
        if (tokens.joins(HALO + v, 2 * HALO + v - k)) results[v] += taps[k] * own, sums[k] += inputs[LEAD + v] * own;
      }
    }
    const int skip = x_from - LEAD - at, keep = x_to - LEAD - at;
    const auto rounded = Vector<T>::rounded(results);
    rounded.store_global_if(skip <= 0 && keep >= V, dx + at);
    if (!ALIGNED && (skip > 0 || keep < V)) rounded.store_part(dx + at, skip, keep);
  }
  static_assert(K <= WARP, "a lane stores each tap's sum");
  Sum own = 0;
#pragma unroll
  for (int k = 0; k <= K; k++) sums[k] = warp_sum(sums[k]), own = lane == k ? sums[k] : own;
  if (lane < K) partial_sum<Sum>(scratch, g, b, batch * b.pieces + piece, lane, channel) = own;
  if (lane == 0) partial_sum<Sum>(scratch, g, b, batch * b.pieces + piece, K, channel) = sums[K];
}

}  // namespace halotile
