// Short filters, positions adjacent in memory. A thread owns U aligned 16-byte vectors of one output row, and
// reads the aligned vectors of x that cover their windows; L1 serves the overlap between neighbours.
//
// Rows of odd length start anywhere, so a window begins `shift` elements into its first vector. SHIFT gives
// that where it is the same for all rows, and ANY_SHIFT makes each row find its own.
#pragma once
#include "ops/depthwise/kernels/rows.cuh"
#include "ops/depthwise/kernels/sequences.cuh"

namespace halotile {

constexpr int ANY_SHIFT = -1;

// Ids come only with a causal, undilated filter. GATES_IN_STEP promises that the input gate has the shift of x, and
// that the output gate and the residual are aligned wherever y is.
template <typename C, int K, int STRIDE, int DILATION, int SHIFT, int U, int THREADS, bool HAS_IDS, bool GATES_IN_STEP,
          typename G>
HT_INLINE void convolve_rows(const typename C::Element* x, const typename C::Weight* w, const typename C::Bias* bias,
                             typename C::Element* y, const Geometry& g, const Tiling& tiling, const G& gates,
                             const int* ids = nullptr, unsigned index = blockIdx.x * THREADS + threadIdx.x) {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  constexpr int V = VECTOR<T>, SPREAD = (V - 1) * STRIDE + 1;
  // Taps close together share a window. Taps far apart get one each, and the gaps are never read.
  constexpr int WINDOWS = DILATION > SPREAD ? K : 1, TAPS = K / WINDOWS, N = SPREAD + (TAPS - 1) * DILATION;
  constexpr int FAR = 1 << 30;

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

  const int reach = (U - 1) * step * STRIDE + SPREAD + (K - 1) * DILATION;
  [[maybe_unused]] const int out_reach = (U - 1) * step + V;
  RowStart<T> input_gate, output_gate, residual;
  if constexpr (G::HAS_INPUT)
    input_gate = {gates.input, gates.layouts->input, batch, tiling.multiplier.divide(channel), first_in, reach};
  if constexpr (G::HAS_OUTPUT)
    output_gate = {gates.output, gates.layouts->output, batch, channel, first_out, out_reach};
  if constexpr (G::HAS_RESIDUAL)
    residual = {gates.residual, gates.layouts->residual, batch, channel, first_out, out_reach};
  const int input_shift = GATES_IN_STEP ? shift : phase_of(input_gate.first);
  const int output_shift = GATES_IN_STEP ? 0 : phase_of(output_gate.first),
            residual_shift = GATES_IN_STEP ? 0 : phase_of(residual.first);
  const int gate_to = clamp_to(g.out_length - first_out, -FAR, FAR);

  RowWindow<T, N, SHIFT == ANY_SHIFT> windows[U][WINDOWS];
  RowWindow<T, N, SHIFT == ANY_SHIFT || !GATES_IN_STEP> input_gates[U][WINDOWS];
  RowWindow<T, V, !GATES_IN_STEP> output_gates[U], residuals[U];
  const auto load_all = [&](bool exact) {
#pragma unroll
    for (int u = 0; u < U; u++) {
#pragma unroll
      for (int j = 0; j < WINDOWS; j++) {
        const int at = u * step * STRIDE + j * DILATION;
        windows[u][j].load(x + at, (shift + j * DILATION) % V, from - at, to - at, exact);
        if constexpr (G::HAS_INPUT)
          input_gates[u][j].load(input_gate.first + at, (input_shift + j * DILATION) % V, from - at, to - at, exact);
      }
      const int at = u * step;
      if constexpr (G::HAS_OUTPUT)
        output_gates[u].load(output_gate.first + at, output_shift, out_from - at, gate_to - at, exact);
      if constexpr (G::HAS_RESIDUAL)
        residuals[u].load(residual.first + at, residual_shift, out_from - at, gate_to - at, exact);
    }
  };
  const bool has_ragged_gate =
      input_gate.needs_exact_loads || output_gate.needs_exact_loads || residual.needs_exact_loads;
  if (is_ragged(x - x_offset, x_offset, reach, g.x_low, g.x_high) || has_ragged_gate)
    load_all(true);
  else
    load_all(false);

  Sum taps[K];
#pragma unroll
  for (int k = 0; k < K; k++) taps[k] = widen(w[channel * g.w_channel + k * g.w_tap]);
  const Sum start = bias_of<C>(bias, g, channel);

#pragma unroll
  for (int u = 0; u < U; u++) {
    Sum sums[V];
#pragma unroll
    for (int v = 0; v < V; v++) sums[v] = start;
    IdWindow<N, HAS_IDS> tokens;
    if constexpr (HAS_IDS)
      tokens.template load_wide<-(K - 1) & 3>(ids + batch * g.ids_batch + first_in + u * step, from - u * step,
                                              to - u * step);
#pragma unroll
    for (int j = 0; j < WINDOWS; j++) {
      const int at = u * step * STRIDE + j * DILATION;
      Sum values[N];
      windows[u][j].unpack(values, (shift + j * DILATION) % V, from - at, to - at);
      if constexpr (G::HAS_INPUT) {
        Sum factors[N];
        input_gates[u][j].unpack(factors, (input_shift + j * DILATION) % V, from - at, to - at);
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = gated_sample<T>(values[i], factors[i]);
      }
#pragma unroll
      for (int k = 0; k < TAPS; k++) {
#pragma unroll
        for (int v = 0; v < V; v++) {
          if (tokens.joins(v + k, v + K - 1)) sums[v] += values[v * STRIDE + k * DILATION] * taps[j * TAPS + k];
        }
      }
    }
    Sum factors[V], terms[V];  // Those outside the row are not masked, since their results are not stored.
    if constexpr (G::HAS_OUTPUT) output_gates[u].unpack(factors, output_shift, 0, V);
    if constexpr (G::HAS_RESIDUAL) residuals[u].unpack(terms, residual_shift, 0, V);
#pragma unroll
    for (int v = 0; v < V; v++)
      sums[v] = G::finish(C::activate(tokens.is_token(v + K - 1) ? sums[v] : 0), factors, terms, v);
    const auto rounded = Vector<T>::rounded(sums);
    const int skip = u ? 0 : out_from, keep = out_to - u * step;
    if (skip == 0 && keep >= V)
      rounded.store_global(y + u * step);
    else if (keep > 0)
      rounded.store_part(y + u * step, skip, keep);
  }
}

// `ids` is empty, or the sequence ids.
template <typename C, int K, int STRIDE, int DILATION, int SHIFT, int U, int THREADS, typename... Ids>
__global__ void __launch_bounds__(THREADS)
    rows_window(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                const typename C::Bias* __restrict__ bias, const Ids* __restrict__... ids,
                typename C::Element* __restrict__ y, const Geometry g, const Tiling tiling) {
  convolve_rows<C, K, STRIDE, DILATION, SHIFT, U, THREADS, bool(sizeof...(Ids)), true>(x, w, bias, y, g, tiling,
                                                                                       NoGates<C>{}, ids...);
}

template <typename C, typename G, int K, int STRIDE, int DILATION, int SHIFT, int U, int THREADS, bool GATES_IN_STEP,
          typename... Ids>
__global__ void __launch_bounds__(THREADS)
    gated_rows_window(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                      const typename C::Bias* __restrict__ bias, const Ids* __restrict__... ids,
                      typename C::Element* __restrict__ y, HT_GATE_POINTERS, const Geometry g, const Tiling tiling,
                      const __grid_constant__ GateLayouts layouts) {
  const G gates{input_gate, output_gate, residual, &layouts};
  convolve_rows<C, K, STRIDE, DILATION, SHIFT, U, THREADS, bool(sizeof...(Ids)), GATES_IN_STEP>(x, w, bias, y, g,
                                                                                                tiling, gates, ids...);
}

}  // namespace halotile
