// Short filters, channels adjacent in memory. A thread owns V channels and TILE outputs of each, and holds the
// whole window in registers. Every load is issued before the first use, which is what keeps memory busy.
//
// A dilated filter is `dilation` ordinary ones, each on every dilation-th position: the phases.
#include "ops/depthwise/kernels/sequences.cuh"

namespace halotile {

// V = 1 takes any channel strides and a multiplier. PACKED_WEIGHTS says that w is aligned and has no gaps.
// Ids come only with a causal, undilated filter.
template <typename C, int K, int STRIDE, int V, int TILE, bool PACKED_WEIGHTS, int THREADS, bool HAS_IDS, typename G>
HT_INLINE void convolve_channels(const typename C::Element* x, const typename C::Weight* w,
                                 const typename C::Bias* bias, typename C::Element* y, const Geometry& g,
                                 const Tiling& tiling, const G& gates, const int* ids = nullptr) {
  using Sum = typename C::Sum;
  using Channels = Pack<typename C::Element, V>;
  constexpr int WINDOW = (TILE - 1) * STRIDE + K;

  unsigned index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= tiling.count) return;
  const unsigned channel = tiling.channels.pop(index) * V;
  const unsigned phase = tiling.phases.pop(index), tile = tiling.tiles.pop(index), batch = index;
  const i64 first_out = i64(tile) * TILE * g.dilation + phase, first_in = first_out * STRIDE - g.left;

  x += batch * g.x_batch + first_in * g.x_step + (V == 1 ? tiling.multiplier.divide(channel) * g.x_channel : channel);
  y += batch * g.y_batch + first_out * g.y_step + (V == 1 ? channel * g.y_channel : channel);

  const auto convolve = [&](bool interior) {
    Channels window[WINDOW];
#pragma unroll
    for (int i = 0; i < WINDOW; i++, x += g.dilation * g.x_step) {
      const bool inside = interior || size_t(first_in + i * g.dilation) < size_t(g.length);
      window[i] = inside ? Channels::load(x) : Channels{};
    }

    Channels input_gates[WINDOW], output_gates[TILE], residuals[TILE];
    const auto load_gate = [&](auto& packs, const auto* array, const Layout& layout, unsigned own, i64 first,
                               i64 length) {
      const Column<const typename C::Element, V> column(array, layout, batch, own, first, g.dilation);
#pragma unroll
      for (int i = 0; i < sizeof(packs) / sizeof(Channels); i++)
        packs[i] = load_if<V>(interior || size_t(first + i * g.dilation) < size_t(length), column.at(i));
    };
    if constexpr (G::HAS_INPUT)
      load_gate(input_gates, gates.input, gates.layouts->input, V == 1 ? tiling.multiplier.divide(channel) : channel,
                first_in, g.length);
    if constexpr (G::HAS_OUTPUT)
      load_gate(output_gates, gates.output, gates.layouts->output, channel, first_out, g.out_length);
    if constexpr (G::HAS_RESIDUAL)
      load_gate(residuals, gates.residual, gates.layouts->residual, channel, first_out, g.out_length);

    IdWindow<WINDOW, HAS_IDS> tokens;
    if constexpr (HAS_IDS) tokens.load(ids, g, batch, first_in);

    Sum taps[V][K], biases[V];
    if constexpr (PACKED_WEIGHTS) {
      const auto filters = Pack<typename C::Weight, V * K>::load(w + i64(channel) * K);
#pragma unroll
      for (int i = 0; i < V * K; i++) taps[i / K][i % K] = filters[i];
    } else {
#pragma unroll
      for (int i = 0; i < V * K; i++) taps[i / K][i % K] = widen(w[(channel + i / K) * g.w_channel + i % K * g.w_tap]);
    }
#pragma unroll
    for (int v = 0; v < V; v++) biases[v] = bias_of<C>(bias, g, channel + v);
    if constexpr (G::HAS_INPUT) {
#pragma unroll
      for (int i = 0; i < WINDOW; i++) window[i] = gated_samples(window[i], input_gates[i]);
    }

#pragma unroll
    for (int i = 0; i < TILE; i++, y += g.dilation * g.y_step) {
      if (!interior && first_out + i * g.dilation >= g.out_length) break;
      Sum results[V];
#pragma unroll
      for (int v = 0; v < V; v++) {
        Sum sum = biases[v];
#pragma unroll
        for (int k = 0; k < K; k++)
          sum = tokens.joins(i + k, i + K - 1) ? sum + window[i * STRIDE + k][v] * taps[v][k] : sum;
        results[v] = G::finish(C::activate(tokens.is_token(i + K - 1) ? sum : 0), output_gates[i], residuals[i], v);
      }
      Channels::rounded(results).store_global(y);
    }
  };
  // Two copies: with narrow channels, testing each position would cost as much as the arithmetic.
  const bool interior = first_in >= 0 && first_in + (WINDOW - 1) * g.dilation < g.length &&
                        first_out + (TILE - 1) * g.dilation < g.out_length;
  if (interior)
    convolve(true);
  else
    convolve(false);
}

// `ids` is empty, or the sequence ids.
template <typename C, int K, int STRIDE, int V, int TILE, bool PACKED_WEIGHTS, int THREADS, typename... Ids>
__global__ void __launch_bounds__(THREADS)
    channels_window(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                    const typename C::Bias* __restrict__ bias, const Ids* __restrict__... ids,
                    typename C::Element* __restrict__ y, const Geometry g, const Tiling tiling) {
  convolve_channels<C, K, STRIDE, V, TILE, PACKED_WEIGHTS, THREADS, bool(sizeof...(Ids))>(x, w, bias, y, g, tiling,
                                                                                          NoGates<C>{}, ids...);
}

template <typename C, typename G, int K, int STRIDE, int V, int TILE, bool PACKED_WEIGHTS, int THREADS, typename... Ids>
__global__ void __launch_bounds__(THREADS)
    gated_channels_window(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                          const typename C::Bias* __restrict__ bias, const Ids* __restrict__... ids,
                          typename C::Element* __restrict__ y, HT_GATE_POINTERS, const Geometry g, const Tiling tiling,
                          const __grid_constant__ GateLayouts layouts) {
  const G gates{input_gate, output_gate, residual, &layouts};
  convolve_channels<C, K, STRIDE, V, TILE, PACKED_WEIGHTS, THREADS, bool(sizeof...(Ids))>(x, w, bias, y, g, tiling,
                                                                                          gates, ids...);
}

}  // namespace halotile
