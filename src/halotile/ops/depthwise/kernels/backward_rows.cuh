// Short and medium filters, positions adjacent in memory. A warp walks a run of one row. A lane owns one aligned
// vector of dx at a time, and works out the g that it needs; L1 serves the overlap between neighbours.
#include "ops/common/ptx.cuh"
#include "ops/depthwise/kernels/backward.cuh"
#include "ops/depthwise/kernels/rows.cuh"

namespace halotile {

// Stores the values from `skip` up to `keep` at an aligned target. With WHOLE, that is all of them or none.
template <bool WHOLE, typename T>
HT_INLINE void store_run(const sum_t<T> (&values)[VECTOR<T>], T* target, int skip, int keep) {
  const auto rounded = Vector<T>::rounded(values);
  rounded.store_global_if(skip <= 0 && keep >= VECTOR<T>, target);
  if (!WHOLE && (skip > 0 || keep < VECTOR<T>)) rounded.store_part(target, skip, keep);
}

// The same at any target. A gate's gradient is out of step with dx where the convolution changes the length, or where
// the two are slices of one array with odd sizes.
template <bool WHOLE, typename T>
HT_INLINE void store_any_run(const sum_t<T> (&values)[VECTOR<T>], T* target, int skip, int keep) {
  if (WHOLE || phase_of(target) == 0)
    store_run<WHOLE>(values, target, skip, keep);
  else
    Vector<T>::rounded(values).store_part(target, skip, keep);
}

// INNER_LEFT is the left padding, up to K - 1. ALIGNED promises that this is all of it, and that every row of each
// array is made of whole, aligned vectors.
template <typename C, int K, int INNER_LEFT, bool ALIGNED, bool HAS_IDS, int WARPS, typename G,
          typename T = typename C::Element>
HT_INLINE void walk_row_back(const T* x, const typename C::Weight* w, const typename C::Bias* bias, const int* ids,
                             const T* dy, T* dx, char* scratch, const Geometry& g, const Backward& b, const G& gates,
                             T* dinput_gate = nullptr, T* doutput_gate = nullptr) {
  using Sum = typename C::Sum;
  constexpr bool NEEDS_SUMS = C::HAS_ACTIVATION || G::HAS_OUTPUT;
  constexpr int V = VECTOR<T>, HALO = K - 1, LEAD = NEEDS_SUMS ? HALO : 0, FAR = 1 << 30;
  const int lane = threadIdx.x % WARP;
  i64 batch = i64(blockIdx.x) * WARPS + threadIdx.x / WARP;
  const i64 piece = pop(batch, b.pieces), channel = pop(batch, g.channels);
  if (batch >= g.batch) return;

  // Each array's positions count from where the run's first window starts in it.
  const i64 x_row = batch * g.x_batch + channel * g.x_channel, y_row = batch * g.y_batch + channel * g.y_channel;
  dx += batch * b.dx_batch + channel * b.dx_channel;
  const i64 start = b.first + piece * b.run - (ALIGNED ? 0 : phase_of(dx)), x_start = start - LEAD,
            y_start = start + g.left - HALO;
  const int steps = min(b.run, b.steps - start);
  const int x_from = clamp_to(-x_start, -FAR, FAR), x_to = clamp_to(g.length - x_start, -FAR, FAR);
  const int y_from = clamp_to(-y_start, -FAR, FAR), y_to = clamp_to(g.out_length - y_start, -FAR, FAR);
  constexpr int OWN = HALO - INNER_LEFT;  // A lane's own outputs start here in its window of g.
  RowStart<T> input_gate, output_gate, residual;
  if constexpr (G::HAS_INPUT) {
    input_gate = {gates.input, gates.layouts->input, batch, channel, 0, g.length}, input_gate.first += x_start;
    dinput_gate += batch * b.dx_batch + channel * b.dx_channel + start;
  }
  if constexpr (G::HAS_OUTPUT) {
    output_gate = {gates.output, gates.layouts->output, batch, channel, 0, g.out_length}, output_gate.first += y_start;
    doutput_gate += gates.layouts->second.offset(batch, channel, 0) + y_start + OWN;
  }
  if constexpr (G::HAS_RESIDUAL)
    residual = {gates.residual, gates.layouts->residual, batch, channel, 0, g.length}, residual.first += start;
  const bool exact =
      !ALIGNED &&
      (is_ragged(x, x_row, g.length, g.x_low, g.x_high) || is_ragged(dy, y_row, g.out_length, b.dy_low, b.dy_high) ||
       input_gate.needs_exact_loads || output_gate.needs_exact_loads || residual.needs_exact_loads);
  x += x_row + x_start, dy += y_row + y_start, dx += start;
  const int x_shift = ALIGNED ? (K * V - LEAD) % V : phase_of(x),
            y_shift = ALIGNED ? (K * V + INNER_LEFT - HALO) % V : phase_of(dy);
  const int input_shift = ALIGNED ? x_shift : phase_of(input_gate.first),
            output_shift = ALIGNED ? y_shift : phase_of(output_gate.first);
  const int residual_shift = ALIGNED ? 0 : phase_of(residual.first);

  // Shifting windows takes registers, and so leaves too few warps to hide a load. Those are fetched a step ahead.
  constexpr bool AHEAD = !ALIGNED;
  // With much arithmetic for each byte, too few warps are waiting on loads to keep the memory busy.
  constexpr bool PREFETCHES = sizeof(T) == 2 && (C::HAS_ACTIVATION || K > 4);
  RowWindow<T, V + 2 * LEAD, !ALIGNED> next_x, next_input_gates;
  RowWindow<T, V + HALO, !ALIGNED> next_dy, next_output_gates;
  RowWindow<T, V, !ALIGNED> next_residuals;
  const auto fetch = [&](int at, bool exact) {
    next_x.load(x + at, x_shift, x_from - at, x_to - at, exact);
    next_dy.load(dy + at, y_shift, y_from - at, y_to - at, exact);
    if constexpr (G::HAS_INPUT)
      next_input_gates.load(input_gate.first + at, input_shift, x_from - at, x_to - at, exact);
    if constexpr (G::HAS_OUTPUT)
      next_output_gates.load(output_gate.first + at, output_shift, y_from - at, y_to - at, exact);
    if constexpr (G::HAS_RESIDUAL)
      next_residuals.load(residual.first + at, residual_shift, x_from - LEAD - at, x_to - LEAD - at, exact);
  };
  Sum taps[K], sums[K + 1] = {};
#pragma unroll
  for (int k = 0; k < K; k++) taps[k] = widen(w[channel * g.w_channel + k * g.w_tap]);
  const Sum offset = bias_of<C>(bias, g, channel);

#pragma unroll 1
  for (int at = (lane - AHEAD * WARP) * V; at < steps; at += WARP * V) {
    Sum inputs[V + 2 * LEAD], window[V + HALO], results[V] = {};
    Sum samples[V], input_gates[V + 2 * LEAD], output_gates[V + HALO], residuals[V], dinputs[V], doutputs[V];
    if (!AHEAD) fetch(at, false);
    if (const int later = at + 2 * WARP * V; PREFETCHES && later < steps) {
      prefetch_line(x + later + LEAD), prefetch_line(dy + later + HALO);
      if constexpr (G::HAS_INPUT) prefetch_line(input_gate.first + later + LEAD);
      if constexpr (G::HAS_OUTPUT) prefetch_line(output_gate.first + later + HALO);
    }
    if (!AHEAD || at >= 0) {
      next_x.unpack(inputs, x_shift, x_from - at, x_to - at), next_dy.unpack(window, y_shift, y_from - at, y_to - at);
      if constexpr (G::HAS_INPUT) next_input_gates.unpack(input_gates, input_shift, x_from - at, x_to - at);
      if constexpr (G::HAS_OUTPUT) next_output_gates.unpack(output_gates, output_shift, y_from - at, y_to - at);
      if constexpr (G::HAS_RESIDUAL) next_residuals.unpack(residuals, residual_shift, 0, V);
    }
    if (const int next = at + WARP * V; AHEAD && next < steps) exact ? fetch(next, true) : fetch(next, false);
    if (AHEAD && at < 0) continue;
    if constexpr (G::HAS_INPUT) {
#pragma unroll
      for (int v = 0; v < V; v++) samples[v] = inputs[LEAD + v];
#pragma unroll
      for (int i = 0; i < V + 2 * LEAD; i++) inputs[i] = gated_sample<T>(inputs[i], input_gates[i]);
    }

    IdWindow<V + 2 * HALO, HAS_IDS> tokens;
    tokens.template load_wide<-HALO & 3>(ids + batch * g.ids_batch + start + at - HALO, x_from + HALO - LEAD - at,
                                         x_to + HALO - LEAD - at);
#pragma unroll
    for (int i = 0; i < V + HALO; i++) {
      if constexpr (NEEDS_SUMS) {
        Sum z = offset;
#pragma unroll
        for (int k = 0; k < K; k++) z = tokens.joins(i + k, i + HALO) ? z + inputs[i + k] * taps[k] : z;
        if constexpr (G::HAS_OUTPUT) {
          if (i >= OWN && i < OWN + V) doutputs[i - OWN] = tokens.is_token(i + HALO) ? window[i] * C::activate(z) : 0;
          window[i] *= output_gates[i];
        }
        window[i] *= C::slope(z);
      }
      if (!tokens.is_token(i + HALO)) window[i] = 0;
    }
#pragma unroll
    for (int v = 0; v < V; v++) {
      sums[K] += window[OWN + v];
#pragma unroll
      for (int k = 0; k < K; k++) {
        const Sum own = window[HALO + v - k];
        if (tokens.joins(HALO + v, 2 * HALO + v - k)) results[v] += taps[k] * own, sums[k] += inputs[LEAD + v] * own;
      }
      if constexpr (G::HAS_INPUT) dinputs[v] = results[v] * samples[v], results[v] *= input_gates[LEAD + v];
      if constexpr (G::HAS_RESIDUAL) results[v] += residuals[v];
    }
    const int skip = x_from - LEAD - at, keep = x_to - LEAD - at;
    store_run<ALIGNED>(results, dx + at, skip, keep);
    if constexpr (G::HAS_INPUT) store_any_run<ALIGNED>(dinputs, dinput_gate + at, skip, keep);
    if constexpr (G::HAS_OUTPUT)
      store_any_run<ALIGNED>(doutputs, doutput_gate + at, y_from - OWN - at, y_to - OWN - at);
  }
  static_assert(K <= WARP, "a lane stores each tap's sum");
  Sum own = 0;
#pragma unroll
  for (int k = 0; k <= K; k++) sums[k] = warp_sum(sums[k]), own = lane == k ? sums[k] : own;
  if (lane < K) partial_sum<Sum>(scratch, g, b, batch * b.pieces + piece, lane, channel) = own;
  if (lane == 0) partial_sum<Sum>(scratch, g, b, batch * b.pieces + piece, K, channel) = sums[K];
}

template <typename C, int K, int INNER_LEFT, bool ALIGNED, bool HAS_IDS, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM) backward_rows(HT_BACKWARD_PARAMETERS) {
  walk_row_back<C, K, INNER_LEFT, ALIGNED, HAS_IDS, WARPS>(x, w, bias, ids, dy, dx, scratch, g, b, NoGates<C>{});
}

template <typename C, typename G, int K, int INNER_LEFT, bool ALIGNED, bool HAS_IDS, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM) gated_backward_rows(HT_GATED_BACKWARD_PARAMETERS) {
  const G gates{input_gate, output_gate, residual, &layouts};
  walk_row_back<C, K, INNER_LEFT, ALIGNED, HAS_IDS, WARPS>(x, w, bias, ids, dy, dx, scratch, g, b, gates, dinput_gate,
                                                           doutput_gate);
}

}  // namespace halotile
