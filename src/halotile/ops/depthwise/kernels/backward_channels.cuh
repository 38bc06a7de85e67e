// Short and medium filters, channels adjacent in memory. A thread owns V channels and walks a run of outputs, TILE
// at a time, with the last K of g in registers. Each step completes the dx that lies under its first tap.
#include "ops/depthwise/kernels/backward.cuh"

namespace halotile {

// Drops the first `DROPPED` rows.
template <int DROPPED, typename Sum, int ROWS, int V>
HT_INLINE void slide(Sum (&rows)[ROWS][V]) {
#pragma unroll
  for (int i = 0; i < (ROWS - DROPPED) * V; i++) rows[i / V][i % V] = rows[DROPPED + i / V][i % V];
}

// V = 1 takes any strides.
template <typename C, int K, int V, int TILE, bool HAS_IDS, int WARPS, typename G, typename T = typename C::Element>
HT_INLINE void walk_channels_back(const T* x, const typename C::Weight* w, const typename C::Bias* bias, const int* ids,
                                  const T* dy, T* dx, char* scratch, const Geometry& g, const Backward& b,
                                  const G& gates, T* dinput_gate = nullptr, T* doutput_gate = nullptr) {
  using Sum = typename C::Sum;
  using Channels = Pack<T, V>;
  constexpr bool NEEDS_SUMS = C::HAS_ACTIVATION || G::HAS_OUTPUT;
  constexpr int HALO = K - 1, LEAD = NEEDS_SUMS ? HALO : 0;  // A sum needs all of an output's inputs.
  __shared__ Sum of_warp[WARPS][K + 1][V * WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  i64 part = blockIdx.x;
  const i64 first_channel = pop(part, ceil_div(g.channels, V * WARP)) * V * WARP, channel = first_channel + lane * V;
  i64 batch = part;
  const i64 start = (pop(batch, b.pieces) * WARPS + warp) * b.run;

  Sum sums[K + 1][V] = {};
  if (channel < g.channels && start < b.steps) {
    x += batch * g.x_batch + (start - g.left) * g.x_step + channel * (V == 1 ? g.x_channel : 1);
    dx += batch * b.dx_batch + (start - g.left) * b.dx_step + channel * (V == 1 ? b.dx_channel : 1);
    dy += batch * g.y_batch + start * g.y_step + channel * (V == 1 ? g.y_channel : 1);
    Column<const T, V> input_gate, output_gate, residual;
    Column<T, V> dinput, doutput;
    if constexpr (G::HAS_INPUT) {
      input_gate = {gates.input, gates.layouts->input, batch, channel, start - g.left};
      dinput = {dinput_gate, Layout{b.dx_batch, b.dx_channel, b.dx_step}, batch, channel, start - g.left};
    }
    if constexpr (G::HAS_OUTPUT) {
      output_gate = {gates.output, gates.layouts->output, batch, channel, start};
      doutput = {doutput_gate, gates.layouts->second, batch, channel, start};
    }
    if constexpr (G::HAS_RESIDUAL) residual = {gates.residual, gates.layouts->residual, batch, channel, start - g.left};

    // Positions count from the run's start. The steps before it only fill the windows.
    const int steps = min(b.run, b.steps - start), first = -round_up(HALO + LEAD, TILE);
    const int x_from = clamp_to(g.left - start, -LEAD, steps + LEAD),
              x_to = clamp_to(g.length + g.left - start, x_from, steps + LEAD);
    const int y_from = clamp_to(-start, -HALO, 0), y_to = clamp_to(g.out_length - start, y_from, steps);
    const int x_bytes = g.x_step * sizeof(*x), dx_bytes = b.dx_step * sizeof(*x), dy_bytes = g.y_step * sizeof(*x);
    const auto has_x = [&](int at) { return unsigned(at - x_from) < unsigned(x_to - x_from); };
    const auto has_y = [&](int at) { return unsigned(at - y_from) < unsigned(y_to - y_from); };

    // A tile is fetched while the one before is worked on. Otherwise the compiler moves each load down to its use.
    Channels next_x[TILE], next_dy[TILE], next_input_gates[TILE], next_output_gates[TILE], next_residuals[TILE];
    const auto fetch = [&](int at) {
#pragma unroll
      for (int i = 0; i < TILE; i++) {
        next_x[i] = has_x(at + LEAD + i) ? Channels::load(advance(x, at + LEAD + i, x_bytes)) : Channels{};
        next_dy[i] = has_y(at + i) ? Channels::load(advance(dy, at + i, dy_bytes)) : Channels{};
        if constexpr (G::HAS_INPUT)
          next_input_gates[i] = load_if<V>(has_x(at + LEAD + i), input_gate.at(at + LEAD + i));
        if constexpr (G::HAS_OUTPUT) next_output_gates[i] = load_if<V>(has_y(at + i), output_gate.at(at + i));
        if constexpr (G::HAS_RESIDUAL) next_residuals[i] = load_if<V>(has_x(at + i), residual.at(at + i));
      }
    };
    fetch(first);
    Sum taps[K][V], biases[V], inputs[LEAD + TILE][V] = {}, window[HALO + TILE][V] = {};
    Channels samples[LEAD + TILE][1] = {}, input_gates[LEAD + TILE][1] = {}, output_gates[TILE], residuals[TILE];
#pragma unroll
    for (int i = 0; i < K * V; i++) taps[i / V][i % V] = widen(w[(channel + i % V) * g.w_channel + i / V * g.w_tap]);
#pragma unroll
    for (int v = 0; v < V; v++) biases[v] = bias_of<C>(bias, g, channel + v);

#pragma unroll 1
    for (int at = first; at < steps; at += TILE, slide<TILE>(inputs), slide<TILE>(window)) {
      if constexpr (G::HAS_INPUT) slide<TILE>(samples), slide<TILE>(input_gates);
      IdWindow<HALO + TILE, HAS_IDS> tokens;
      tokens.load(ids, g, batch, start + at - HALO);
#pragma unroll
      for (int i = 0; i < TILE; i++) {
        if constexpr (G::HAS_INPUT) {
          samples[LEAD + i][0] = next_x[i], input_gates[LEAD + i][0] = next_input_gates[i];
          next_x[i] = gated_samples(next_x[i], next_input_gates[i]);
        }
        if constexpr (G::HAS_OUTPUT) output_gates[i] = next_output_gates[i];
        if constexpr (G::HAS_RESIDUAL) residuals[i] = next_residuals[i];
      }
#pragma unroll
      for (int i = 0; i < TILE * V; i++) {
        inputs[LEAD + i / V][i % V] = next_x[i / V][i % V];
        window[HALO + i / V][i % V] = tokens.is_token(HALO + i / V) ? next_dy[i / V][i % V] : 0;
      }
      fetch(at + TILE);
      if (at < -round_up(LEAD, TILE)) continue;
#pragma unroll
      for (int i = 0; i < TILE; i++) {
        Sum results[V] = {}, dinputs[V], doutputs[V];
#pragma unroll
        for (int v = 0; v < V; v++) {
          if constexpr (NEEDS_SUMS) {
            Sum z = biases[v];
#pragma unroll
            for (int k = 0; k < K; k++) z = tokens.joins(i + k, i + HALO) ? z + inputs[i + k][v] * taps[k][v] : z;
            if constexpr (G::HAS_OUTPUT) {
              doutputs[v] = window[HALO + i][v] * C::activate(z);
              if (tokens.is_token(HALO + i)) window[HALO + i][v] *= output_gates[i][v];
            }
            window[HALO + i][v] *= C::slope(z);
          }
          if (at >= 0) sums[K][v] += window[HALO + i][v];
#pragma unroll
          for (int k = 0; k < K; k++) {
            const Sum own = window[HALO + i - k][v];
            if (at >= 0 && tokens.joins(i, HALO + i - k))
              results[v] += taps[k][v] * own, sums[k][v] += inputs[i][v] * own;
          }
          if constexpr (G::HAS_INPUT) dinputs[v] = results[v] * samples[i][0][v], results[v] *= input_gates[i][0][v];
          if constexpr (G::HAS_RESIDUAL) results[v] += residuals[i][v];
        }
        Channels::rounded(results).store_global_if(at >= 0 && has_x(at + i), advance(dx, at + i, dx_bytes));
        if constexpr (G::HAS_INPUT)
          Channels::rounded(dinputs).store_global_if(at >= 0 && has_x(at + i), dinput.at(at + i));
        if constexpr (G::HAS_OUTPUT)
          Channels::rounded(doutputs).store_global_if(at >= 0 && has_y(at + i), doutput.at(at + i));
      }
    }
  }

#pragma unroll
  for (int i = 0; i < (K + 1) * V; i++) of_warp[warp][i / V][lane * V + i % V] = sums[i / V][i % V];
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < (K + 1) * V * WARP; i += WARPS * WARP) {
    const int tap = i / (V * WARP), own = i % (V * WARP);
    Sum sum = 0;
    for (int other = 0; other < WARPS; other++) sum += of_warp[other][tap][own];
    if (first_channel + own < g.channels) partial_sum<Sum>(scratch, g, b, part, tap, first_channel + own) = sum;
  }
}

template <typename C, int K, int V, int TILE, bool HAS_IDS, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM) backward_channels(HT_BACKWARD_PARAMETERS) {
  walk_channels_back<C, K, V, TILE, HAS_IDS, WARPS>(x, w, bias, ids, dy, dx, scratch, g, b, NoGates<C>{});
}

template <typename C, typename G, int K, int V, int TILE, bool HAS_IDS, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM) gated_backward_channels(HT_GATED_BACKWARD_PARAMETERS) {
  const G gates{input_gate, output_gate, residual, &layouts};
  walk_channels_back<C, K, V, TILE, HAS_IDS, WARPS>(x, w, bias, ids, dy, dx, scratch, g, b, gates, dinput_gate,
                                                    doutput_gate);
}

}  // namespace halotile
