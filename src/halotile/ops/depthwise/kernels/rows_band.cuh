// Medium and long filters, a row at a time. Each warp works alone on TILES tiles of one row: it stages the
// inputs, runs a core of band.cuh over them, GROUP tiles at once, and copies the outputs out of the same buffer.
//
// With SLABS, a band deeper than the core's buffer is taken in pieces, so a filter may have any length.
// Without ADJACENT, positions may have any strides and move one at a time.
#include "ops/depthwise/kernels/band.cuh"

namespace halotile {

// Fills row[0, count) from an aligned source, with zeros outside [from, to).
//
// A copy can't begin inside a vector, and compute-sanitizer reports one that ends inside the tensor's last.
// So the vectors around `from` and `to` go one element a lane.
template <typename T>
struct RowCopy {
  static constexpr int V = VECTOR<T>;
  T* row;
  const T* source;
  int count, from, to, head, tail;

  static HT_INLINE RowCopy of(T* row, const T* source, int count, int from, int to) {
    const int head = from % V ? from - from % V : -V, tail = to % V && to - to % V != head ? to - to % V : -V;
    return {row, source, count, from, to, head, tail};
  }

  template <int CAPACITY>
  HT_INLINE void start(int lane) const {
#pragma unroll
    for (int pass = 0; pass < ceil_div(CAPACITY, WARP * V); pass++) {
      const int i = (pass * WARP + lane) * V;
      if (i < count && i != head && i != tail) copy_async(row + i, source + i, i >= from && i < to ? 16 : 0);
    }
  }

  HT_INLINE void fill_ends(int lane) const {
    if (const int i = (lane < V ? head : tail) + lane % V; i >= 0 && lane < 2 * V)
      row[i] = i >= from && i < to ? source[i] : narrow<T>(0);
  }
};

// Room for COUNT positions of a gate's row, and for the elements between them and the vector boundary before.
template <typename T, int COUNT, bool GIVEN>
struct alignas(16) GateRoom {
  static constexpr int CAPACITY = (GIVEN ? COUNT : 0) + VECTOR<T>;
  T elements[CAPACITY];
};

// A gate's row on its way to shared memory. Position `first + i` arrives at values[i].
template <typename T>
struct GateCopy {
  RowCopy<T> copy;
  T* values;

  template <typename Room>
  HT_INLINE void start(Room& room, const T* row, i64 first, int count, i64 length, int lane) {
    const int shift = phase_of(row, first);
    first -= shift, count += shift ? VECTOR<T> : 0, values = room.elements + shift;
    copy = RowCopy<T>::of(room.elements, row + first, count, clamp_to(-first, 0, count),
                          clamp_to(length - first, 0, count));
    copy.template start<Room::CAPACITY>(lane);
  }
};

// Fills row[0, count) from source, with zeros outside [from, to), and the band from its entries.
// Every load is issued before the first wait.
template <bool ADJACENT, typename Core, typename T, int CAPACITY, typename Weight>
HT_INLINE void stage(T (&row)[CAPACITY], typename Core::Band& band, const T* source, int count, int from, int to,
                     const Weight* filter, int first_entry, const Geometry& g, int lane) {
  const auto copy = RowCopy<T>::of(row, source, count, from, to);
  if constexpr (ADJACENT) {
    copy.template start<CAPACITY>(lane);
  } else {
#pragma unroll 8
    for (int i = lane; i < count; i += WARP) row[i] = i >= from && i < to ? source[i * g.x_step] : narrow<T>(0);
  }
  typename Core::Entries entries;
  entries.load(filter, g, first_entry, lane);
  if constexpr (ADJACENT) copy.fill_ends(lane);
  Core::write(band, entries, lane);
  wait_for_copies();
  __syncwarp();
}

// Multiplies a staged row by its gate, whose copies have arrived.
template <typename T>
HT_INLINE void gate_row(T* row, const GateCopy<T>& gate, int count, int lane) {
  constexpr int V = VECTOR<T>;
  gate.copy.fill_ends(lane);
  __syncwarp();
#pragma unroll 2
  for (int i = lane * V; i < count; i += WARP * V)
    gated_samples(Vector<T>::load(row + i), load_unaligned<V>(gate.values + i)).store_shared(row + i);
  __syncwarp();
}

// Copies row[from, to) to an aligned target, where `from` lies in the first vector.
template <int CAPACITY, typename T>
HT_INLINE void copy_out(T* target, const T* row, int from, int to, int lane) {
  constexpr int V = VECTOR<T>;
#pragma unroll
  for (int pass = 0; pass < CAPACITY / (WARP * V); pass++) {
    const int i = (pass * WARP + lane) * V;
    if (i >= from && i + V <= to) Vector<T>::load(row + i).store_global(target + i);
  }
  // The partial vectors at the two ends go one element a lane.
  const int tail = to - to % V, i = lane < V ? lane : tail + lane - V;
  const bool partial = lane < V ? from > 0 : lane < 2 * V && (tail > 0 || from == 0);
  if (partial && i >= from && i < to) target[i] = row[i];
}

// With gates, positions are adjacent in them too.
template <typename C, typename Core, int TILES, int GROUP, bool SLABS, bool ADJACENT, int WARPS, typename G>
HT_INLINE void convolve_row_by_band(const typename C::Element* x, const typename C::Weight* w,
                                    const typename C::Bias* bias, typename C::Element* y, const Geometry& g,
                                    const Tiling& tiling, const G& gates) {
  using T = typename C::Element;
  constexpr int OUTPUTS = TILES * Core::TILE, GROUP_OUTPUTS = GROUP * Core::TILE;
  static_assert(SLABS ? GROUP == TILES : TILES % GROUP == 0, "sums stay in registers from slab to slab");
  __shared__ __align__(16) T rows[WARPS][OUTPUTS - Core::SLACK + Core::MAX_DEPTH];
  __shared__ typename Core::Band bands[WARPS];
  __shared__ GateRoom<T, OUTPUTS - Core::SLACK + Core::MAX_DEPTH, G::HAS_INPUT> input_gates[WARPS];
  __shared__ GateRoom<T, OUTPUTS, G::HAS_OUTPUT> output_gates[WARPS];
  __shared__ GateRoom<T, OUTPUTS, G::HAS_RESIDUAL> residuals[WARPS];

  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  unsigned index = blockIdx.x * WARPS + warp;
  if (index >= tiling.count) return;
  const unsigned piece = tiling.tiles.pop(index), channel = tiling.channels.pop(index), batch = index;
  T* const row = rows[warp];
  x += batch * g.x_batch + tiling.multiplier.divide(channel) * g.x_channel;
  y += batch * g.y_batch + channel * g.y_channel;
  w += channel * g.w_channel;

  const i64 first_out = i64(piece) * OUTPUTS - (ADJACENT ? phase_of(y) : 0);
  const int out_from = first_out < 0 ? -first_out : 0, out_to = clamp_to(g.out_length - first_out, 0, OUTPUTS);
  if (out_to == 0) return;
  const int shift = ADJACENT ? phase_of(x, first_out - g.left) : 0;
  const int depth = Core::depth(shift + int((g.taps - 1) * g.dilation) + 1);
  const typename C::Sum start = bias_of<C>(bias, g, channel);

  const unsigned x_channel = tiling.multiplier.divide(channel);
  const int whole_groups = round_up(out_to, GROUP_OUTPUTS);
  GateCopy<T> input_gate, output_gate{}, residual{};
  if constexpr (G::HAS_OUTPUT)
    output_gate.start(output_gates[warp], gates.output + gates.layouts->output.offset(batch, channel, 0), first_out,
                      whole_groups, g.out_length, lane);
  if constexpr (G::HAS_RESIDUAL)
    residual.start(residuals[warp], gates.residual + gates.layouts->residual.offset(batch, channel, 0), first_out,
                   whole_groups, g.out_length, lane);

  const auto stage_slab = [&](int slab, int slab_depth) {
    const int count = round_up(out_to, GROUP_OUTPUTS) - Core::SLACK + slab_depth;
    const i64 first_in = first_out - g.left - shift + slab;
    if constexpr (G::HAS_INPUT)
      input_gate.start(input_gates[warp], gates.input + gates.layouts->input.offset(batch, x_channel, 0), first_in,
                       count, g.length, lane);
    stage<ADJACENT, Core>(rows[warp], bands[warp], x + first_in * (ADJACENT ? 1 : g.x_step), count,
                          clamp_to(-first_in, 0, count), clamp_to(g.length - first_in, 0, count), w,
                          slab - shift - Core::LEAD, g, lane);
    if constexpr (G::HAS_INPUT) gate_row(row, input_gate, count, lane);
  };
  if constexpr (!SLABS) stage_slab(0, depth);
  if constexpr (G::HAS_OUTPUT) output_gate.copy.fill_ends(lane);
  if constexpr (G::HAS_RESIDUAL) residual.copy.fill_ends(lane);
  const StagedGates<C, G> staged{row, output_gate.values, residual.values};

  bool has_nan = false;
#pragma unroll 1
  for (int first = 0; first < out_to; first += GROUP_OUTPUTS) {
    Core cores[GROUP];
#pragma unroll
    for (int i = 0; i < GROUP; i++) cores[i].start(start);
    for (int slab = 0; slab < (SLABS ? depth : 1); slab += Core::MAX_DEPTH) {
      const int slab_depth = min(depth - slab, Core::MAX_DEPTH);
      if constexpr (SLABS) stage_slab(slab, slab_depth);
      Core::accumulate(cores, row + first, bands[warp], slab_depth, lane);
      __syncwarp();
    }
    // Later groups read only further along the row, so these outputs can take their inputs' place.
#pragma unroll
    for (int i = 0; i < GROUP; i++) has_nan |= cores[i].finish(row + first + i * Core::TILE, lane, staged);
  }
  if (__any_sync(ALL_LANES, has_nan))
    repair_nans<C>(row, out_from, out_to, first_out, 1, x, w, start, g, lane, gates.row(batch, x_channel, channel),
                   residual.values);
  __syncwarp();

  if constexpr (ADJACENT) {
    copy_out<OUTPUTS>(y + first_out, row, out_from, out_to, lane);
    if constexpr (G::HAS_SECOND)
      copy_out<OUTPUTS>(gates.second + gates.layouts->second.offset(batch, channel, 0) + first_out, residual.values,
                        out_from, out_to, lane);
  } else {
    for (int i = lane; i < out_to; i += WARP) y[(first_out + i) * g.y_step] = row[i];
  }
}

template <typename C, typename Core, int TILES, int GROUP, bool SLABS, bool ADJACENT, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM)
    rows_band(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
              const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ y,
              const __grid_constant__ Geometry g, const Tiling tiling) {
  convolve_row_by_band<C, Core, TILES, GROUP, SLABS, ADJACENT, WARPS>(x, w, bias, y, g, tiling, NoGates<C>{});
}

template <typename C, typename G, typename Core, int TILES, int GROUP, bool SLABS, bool ADJACENT, int WARPS,
          int BLOCKS_PER_SM, typename... Seconds>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM)
    gated_rows_band(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                    const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ y, HT_GATE_POINTERS,
                    Seconds* __restrict__... second, const __grid_constant__ Geometry g, const Tiling tiling,
                    const __grid_constant__ GateLayouts layouts) {
  static_assert(ADJACENT, "gates are copied in vectors");
  const G gates{input_gate, output_gate, residual, &layouts, second...};
  convolve_row_by_band<C, Core, TILES, GROUP, SLABS, ADJACENT, WARPS>(x, w, bias, y, g, tiling, gates);
}

}  // namespace halotile
