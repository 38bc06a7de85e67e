// Medium and long filters, channels adjacent in memory. A block transposes one tile of CHANNELS channels into
// rows in shared memory, its warps run a core of band.cuh on each row in place, and it transposes them back.
//
// A thread moves patches of V channels by 16 bytes of positions, and transposes them in registers, so both
// sides see wide accesses. As in channels_window.cuh, dilation is taken as phases, and V = 1 takes any strides.
#include "ops/depthwise/kernels/band.cuh"

namespace halotile {

template <typename C, typename Core, int CHANNELS, int V, int WARPS> struct ChannelTile {
  using T = typename C::Element;
  static constexpr int P = VECTOR<T>, GROUPS = CHANNELS / V, THREADS = WARPS * WARP;
  static constexpr int ROW = Core::TILE - Core::SLACK + Core::MAX_DEPTH, PASS = THREADS / GROUPS * P;
  static_assert(THREADS % GROUPS == 0 && CHANNELS % WARPS == 0, "equal shares");
  // Eight lanes share a wavefront of 16-byte accesses. The skew between groups spreads them over the banks.
  static constexpr int SKEW = (GROUPS >= 8 ? 1 : 8 / GROUPS) * P, GROUP_PITCH = round_up(V * ROW, 8 * P) + SKEW;

  alignas(16) T rows[GROUPS * GROUP_PITCH];
  typename Core::Band bands[WARPS];

  HT_INLINE T* row(int channel) { return rows + channel / V * GROUP_PITCH + channel % V * ROW; }
};

template <typename C, typename Core, int CHANNELS, int V, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM)
    channels_band(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                  const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ y,
                  const __grid_constant__ Geometry g, const Tiling tiling) {
  using T = typename C::Element;
  using Tile = ChannelTile<C, Core, CHANNELS, V, WARPS>;
  using Channels = Pack<T, V>;
  constexpr int P = Tile::P;
  constexpr int IN_FLIGHT = 32;  // Registers that hold loads. More would cost a resident block.
  constexpr int PASSES = ceil_div(Tile::ROW, Tile::PASS), BATCH = min_of(PASSES, IN_FLIGHT / (P * Channels::WORDS));
  extern __shared__ __align__(16) unsigned char shared[];
  Tile& tile = *reinterpret_cast<Tile*>(shared);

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
    const T* source = x + first_in * g.x_step + (V == 1 ? tiling.multiplier.divide(own_channel) * g.x_channel : own_channel);
#pragma unroll 1
    for (int first = 0; first < Tile::ROW; first += BATCH * Tile::PASS) {
      Channels patches[BATCH][P];
#pragma unroll
      for (int i = 0; i < BATCH * P; i++) {
        const int at = own_position + first + i / P * Tile::PASS + i % P;
        const T* address = advance(source, at, step);
        patches[i / P][i % P] = at >= from && at < to ? Channels::load(address) : Channels{};
      }
#pragma unroll
      for (int i = 0; i < BATCH * V; i++) {
        const int offset = first + i / V * Tile::PASS;
        Vector<T> positions{};
#pragma unroll
        for (int p = 0; p < P; p++) positions.take(p, patches[i / V][p], i % V);
        if (own_position + offset < Tile::ROW) positions.store_shared(own_rows + i % V * Tile::ROW + offset);
      }
    }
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
    if (__any_sync(ALL_LANES, cores[0].finish(tile.row(channel), lane))) {
      const unsigned absolute = first_channel + channel;
      repair_nans<C>(tile.row(channel), 0, outputs, first_out, g.dilation, x + tiling.multiplier.divide(absolute) * g.x_channel,
                     w + absolute * g.w_channel, start, g, lane);
    }
  }
  __syncthreads();

  if (own >= channels) return;
  const int step = g.dilation * g.y_step * sizeof(T);
  y += batch * g.y_batch + first_out * g.y_step + (V == 1 ? own_channel * g.y_channel : own_channel);
#pragma unroll 1
  for (int offset = 0; own_position + offset < outputs; offset += Tile::PASS) {
    Vector<T> patch[V];
#pragma unroll
    for (int v = 0; v < V; v++) patch[v] = Vector<T>::load(own_rows + v * Tile::ROW + offset);
#pragma unroll
    for (int p = 0; p < P; p++) {
      Channels across{};
#pragma unroll
      for (int v = 0; v < V; v++) across.take(v, patch[v], p);
      if (own_position + offset + p < outputs) across.store_global(advance(y, own_position + offset + p, step));
    }
  }
}

}  // namespace halotile
