// Medium and long filters, channels adjacent in memory. A block transposes one tile of CHANNELS channels into
// rows in shared memory, its warps run a core of band.cuh on each row in place, and it transposes them back.
//
// A thread moves patches of V channels by 16 bytes of positions, and transposes them in registers, so both
// sides see wide accesses. As in channels_window.cuh, dilation is taken as phases, and V = 1 takes any strides.
#include "ops/depthwise/kernels/band.cuh"

namespace halotile {

template <typename T, int ROW_, int CHANNELS, int V, int WARPS>
struct ChannelRows {
  static constexpr int P = VECTOR<T>, GROUPS = CHANNELS / V, THREADS = WARPS * WARP;
  static constexpr int ROW = ROW_, PASS = THREADS / GROUPS * P;
  static_assert(THREADS % GROUPS == 0 && CHANNELS % WARPS == 0, "equal shares");
  // Eight lanes share a wavefront of 16-byte accesses. The skew between groups spreads them over the banks.
  static constexpr int SKEW = (GROUPS >= 8 ? 1 : 8 / GROUPS) * P, GROUP_PITCH = round_up(V * ROW, 8 * P) + SKEW;

  alignas(16) T rows[GROUPS * GROUP_PITCH];

  HT_INLINE T* row(int channel) { return rows + channel / V * GROUP_PITCH + channel % V * ROW; }

  // Fills a thread's share of V rows, which starts at `own_rows`. load(pack, i) fetches those channels at position i.
  template <typename Load>
  static HT_INLINE void fill(T* own_rows, int own_position, Load load) {
    using Channels = Pack<T, V>;
    constexpr int IN_FLIGHT = 32;  // Registers that hold loads. More would cost a resident block.
    constexpr int BATCH = min_of(ceil_div(ROW, PASS), IN_FLIGHT / (P * Channels::WORDS));
#pragma unroll 1
    for (int first = 0; first < ROW; first += BATCH * PASS) {
      Channels patches[BATCH][P];
#pragma unroll
      for (int i = 0; i < BATCH * P; i++) load(patches[i / P][i % P], own_position + first + i / P * PASS + i % P);
#pragma unroll
      for (int i = 0; i < BATCH * V; i++) {
        const int offset = first + i / V * PASS;
        Vector<T> positions{};
#pragma unroll
        for (int p = 0; p < P; p++) positions.take(p, patches[i / V][p], i % V);
        if (own_position + offset < ROW) positions.store_shared(own_rows + i % V * ROW + offset);
      }
    }
  }

  // The reverse, for the first `count` positions. In the target they are `step` bytes apart.
  static HT_INLINE void drain(const T* own_rows, int own_position, int count, T* target, int step) {
#pragma unroll 1
    for (int offset = 0; own_position + offset < count; offset += PASS) {
      Vector<T> patch[V];
#pragma unroll
      for (int v = 0; v < V; v++) patch[v] = Vector<T>::load(own_rows + v * ROW + offset);
#pragma unroll
      for (int p = 0; p < P; p++) {
        Pack<T, V> across{};
#pragma unroll
        for (int v = 0; v < V; v++) across.take(v, patch[v], p);
        if (own_position + offset + p < count) across.store_global(advance(target, own_position + offset + p, step));
      }
    }
  }
};

template <typename C, typename Core, int CHANNELS, int V, int WARPS>
struct ChannelTile : ChannelRows<typename C::Element, Core::TILE - Core::SLACK + Core::MAX_DEPTH, CHANNELS, V, WARPS> {
  using Outputs = ChannelRows<typename C::Element, Core::TILE, CHANNELS, V, WARPS>;
  typename Core::Band bands[WARPS];
};

// In shared memory, the output gate and the residual follow the tile.
template <typename C, typename Core, int CHANNELS, int V, int WARPS, typename G>
HT_INLINE void convolve_channels_by_band(const typename C::Element* x, const typename C::Weight* w,
                                         const typename C::Bias* bias, typename C::Element* y, const Geometry& g,
                                         const Tiling& tiling, const G& gates) {
  using T = typename C::Element;
  using Tile = ChannelTile<C, Core, CHANNELS, V, WARPS>;
  using Channels = Pack<T, V>;
  constexpr int P = Tile::P;
  extern __shared__ __align__(16) unsigned char shared[];
  Tile& tile = *reinterpret_cast<Tile*>(shared);
  auto* const output_gates = reinterpret_cast<typename Tile::Outputs*>(&tile + 1);
  auto* const residuals = output_gates + G::HAS_OUTPUT;

  unsigned index = blockIdx.x;
  const unsigned first_channel = tiling.channels.pop(index) * CHANNELS;
  const unsigned phase = tiling.phases.pop(index), piece = tiling.tiles.pop(index), batch = index;
  const int channels = clamp_to(g.channels - first_channel, 0, CHANNELS);
  const i64 first_out = i64(piece) * Core::TILE * g.dilation + phase, first_in = first_out - g.left;
  const int depth = Core::depth(int(g.taps));
  // How many of a phase's positions lie within `distance`.
  const auto steps = [&](i64 distance, int most) {
    const i64 bounded = max(0ll, min(distance, most * g.dilation));
    return int(g.dilation == 1 ? bounded : (bounded + g.dilation - 1) / g.dilation);
  };
  const int outputs = steps(g.out_length - first_out, Core::TILE);
  const int from = steps(-first_in, Tile::ROW), to = steps(g.length - first_in, outputs + int(g.taps) - 1);
  x += batch * g.x_batch;

  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const int own = threadIdx.x % Tile::GROUPS * V, own_position = threadIdx.x / Tile::GROUPS * P;
  const unsigned own_channel = first_channel + own;
  T* const own_rows = tile.row(own) + own_position;

  typename Core::Entries entries;
  typename C::Sum next_bias;
  const auto prefetch = [&](int channel) {
    entries.load(w + (first_channel + channel) * g.w_channel, g, -Core::LEAD, lane);
    next_bias = bias_of<C>(bias, g, first_channel + channel);
  };
  if (warp < channels) prefetch(warp);

  if (own < channels) {
    const int step = g.dilation * g.x_step * sizeof(T);
    const T* source =
        x + first_in * g.x_step + (V == 1 ? tiling.multiplier.divide(own_channel) * g.x_channel : own_channel);
    Column<const T, V> input_gate;
    if constexpr (G::HAS_INPUT)
      input_gate = {gates.input, gates.layouts->input,
                    batch,       V == 1 ? tiling.multiplier.divide(own_channel) : own_channel,
                    first_in,    g.dilation};
    Tile::fill(own_rows, own_position, [&](Channels& samples, int at) {
      const T* address = advance(source, at, step);
      samples = at >= from && at < to ? Channels::load(address) : Channels{};
      if constexpr (G::HAS_INPUT)
        samples = gated_samples(samples, load_if<V>(at >= from && at < to, input_gate.at(at)));
    });
    const auto stage_gate = [&](typename Tile::Outputs* room, const T* array, const Layout& layout) {
      const Column<const T, V> column(array, layout, batch, own_channel, first_out, g.dilation);
      room->fill(room->row(own) + own_position, own_position,
                 [&](Channels& values, int at) { values = load_if<V>(at < outputs, column.at(at)); });
    };
    if constexpr (G::HAS_OUTPUT) stage_gate(output_gates, gates.output, gates.layouts->output);
    if constexpr (G::HAS_RESIDUAL) stage_gate(residuals, gates.residual, gates.layouts->residual);
  }
  __syncthreads();

#pragma unroll 1
  for (int channel = warp; channel < channels; channel += WARPS) {
    const typename C::Sum start = next_bias;
    Core::write(tile.bands[warp], entries, lane);
    if (channel + WARPS < channels) prefetch(channel + WARPS);
    __syncwarp();
    Core cores[1];
    cores[0].start(start);
    Core::accumulate(cores, tile.row(channel), tile.bands[warp], depth, lane);
    __syncwarp();
    const StagedGates<C, G> staged{tile.row(channel), output_gates->row(channel), residuals->row(channel)};
    if (__any_sync(ALL_LANES, cores[0].finish(tile.row(channel), lane, staged))) {
      const unsigned absolute = first_channel + channel, x_channel = tiling.multiplier.divide(absolute);
      repair_nans<C>(tile.row(channel), 0, outputs, first_out, g.dilation, x + x_channel * g.x_channel,
                     w + absolute * g.w_channel, start, g, lane, gates.row(batch, x_channel, absolute),
                     staged.residual);
    }
  }
  __syncthreads();

  if (own >= channels) return;
  const int step = g.dilation * g.y_step * sizeof(T);
  y += batch * g.y_batch + first_out * g.y_step + (V == 1 ? own_channel * g.y_channel : own_channel);
  Tile::drain(own_rows, own_position, outputs, y, step);
  if constexpr (G::HAS_SECOND) {
    const Column<T, V> column(gates.second, gates.layouts->second, batch, own_channel, first_out, g.dilation);
    residuals->drain(residuals->row(own) + own_position, own_position, outputs, column.first, column.step_bytes);
  }
}

template <typename C, typename Core, int CHANNELS, int V, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM)
    channels_band(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                  const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ y,
                  const __grid_constant__ Geometry g, const Tiling tiling) {
  convolve_channels_by_band<C, Core, CHANNELS, V, WARPS>(x, w, bias, y, g, tiling, NoGates<C>{});
}

template <typename C, typename G, typename Core, int CHANNELS, int V, int WARPS, int BLOCKS_PER_SM, typename... Seconds>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM)
    gated_channels_band(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                        const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ y,
                        HT_GATE_POINTERS, Seconds* __restrict__... second, const __grid_constant__ Geometry g,
                        const Tiling tiling, const __grid_constant__ GateLayouts layouts) {
  const G gates{input_gate, output_gate, residual, &layouts, second...};
  convolve_channels_by_band<C, Core, CHANNELS, V, WARPS>(x, w, bias, y, g, tiling, gates);
}

}  // namespace halotile
