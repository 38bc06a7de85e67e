// The direct sum for any filter, types and steps. Where outputs are too few to fill the GPU, the taps are split
// into parts, and add_parts adds those up in a fixed order.
#include "ops/common/run.cuh"
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

struct Split {
  i64 tiles, parts, taps_per_part, offset;  // `offset` is that of the partial sums in the scratch memory.
};

// One warp's share: a tile of outputs, and a part of the taps.
template <typename C> struct Piece {
  i64 tile, part, row;

  HT_INLINE Piece(const Split& split) : row(i64(blockIdx.x) * (blockDim.x / WARP) + threadIdx.x / WARP) {
    tile = pop(row, split.tiles), part = pop(row, split.parts);
  }

  HT_INLINE void put(const Row<C>& own, i64 j, typename C::Sum value, char* scratch, const Lags& g, const Split& split) const {
    if (split.parts == 1) own.put(j, value);
    else reinterpret_cast<typename C::Sum*>(scratch + split.offset)[(part * g.rows + row) * g.count + j] = value;
  }
};

// Many outputs. A lane owns RUNS consecutive 16-byte runs of them, and slides a window along the staged row.
// An odd number of runs keeps its reads free of bank conflicts.
template <typename C, int RUNS, int WARPS>
__global__ void __launch_bounds__(WARPS* WARP) sliding(HT_CORRELATION_PARAMETERS, const Split split) {
  using Sum = typename C::Sum;
  constexpr int V = VECTOR<Sum>, OWNED = RUNS * V, TILE = WARP * OWNED, RING = OWNED + V, SLAB = 128;
  __shared__ Run<Sum> staged[WARPS][(TILE + SLAB) / V], staged_taps[WARPS][SLAB / V];
  const Piece<C> piece(split);
  if (piece.row >= g.rows || is_ruled_out<C>(scratch, g)) return;
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  Sum *const samples = staged[warp]->at, *const taps = staged_taps[warp]->at;

  const Row<C> row(x, h, y, g, g.first_row + piece.row);
  const i64 first_out = piece.tile * TILE, lag = g.first + first_out;
  const int outputs = min(g.count - first_out, i64(TILE));
  const i64 from = max(piece.part * split.taps_per_part, row.first_tap(lag + outputs - 1));
  const i64 to = min((piece.part + 1) * split.taps_per_part, row.end_tap(lag));

  Run<Sum> totals[RUNS] = {};
  bool has_bad_tap = false;
#pragma unroll 1
  for (i64 slab = from; slab < to; slab += SLAB) {
    const int depth = min(to - slab, i64(SLAB));
    const int low = clamp_to(-lag - slab, 0, TILE + SLAB), high = clamp_to(g.length - lag - slab, low, TILE + SLAB);
    Sum fetched[(TILE + SLAB) / WARP], fetched_taps[SLAB / WARP];
#pragma unroll
    for (int i = 0; i < (TILE + SLAB) / WARP; i++) {
      const bool wanted = unsigned(i * WARP + lane - low) < unsigned(min(high, max(low, TILE + depth)) - low);
      fetched[i] = wanted ? row.x.at(lag + slab + lane + i * WARP) : Sum{};
    }
#pragma unroll
    for (int i = 0; i < SLAB / WARP; i++) fetched_taps[i] = i * WARP + lane < depth ? row.h.at(slab + lane + i * WARP) : Sum{};
#pragma unroll
    for (int i = 0; i < (TILE + SLAB) / WARP; i++) samples[i * WARP + lane] = fetched[i];
#pragma unroll
    for (int i = 0; i < SLAB / WARP; i++) taps[i * WARP + lane] = fetched_taps[i], has_bad_tap |= !is_finite(fetched_taps[i]);
    __syncwarp();

    Run<Sum> ring[RUNS + 1], sums[RUNS] = {};
    const Run<Sum>* own = staged[warp] + lane * RUNS;
#pragma unroll
    for (int i = 0; i < RUNS; i++) ring[i] = own[i];
    // RUNS + 1 steps turn the ring once, so no value is ever moved.
    const auto turn = [&](int first, bool is_whole) {
#pragma unroll
      for (int step = 0; step <= RUNS; step++) {
        if (!is_whole && (first + step) * V >= depth) break;
        ring[(step + RUNS) % (RUNS + 1)] = own[first + step + RUNS];
        const Run<Sum> weights = staged_taps[warp][first + step];
#pragma unroll
        for (int k = 0; k < V; k++) {
          if (!is_whole && k && (first + step) * V + k >= depth) break;
#pragma unroll
          for (int i = 0; i < OWNED; i++) sums[i / V].at[i % V] += ring[(step * V + k + i) % RING / V].at[(k + i) % V] * weights.at[k];
        }
      }
    };
    int first = 0;
#pragma unroll 1
    for (; first * V + RING <= depth; first += RUNS + 1) turn(first, true);
    turn(first, false);
#pragma unroll
    for (int i = 0; i < OWNED; i++) totals[i / V].at[i % V] += sums[i / V].at[i % V];
    __syncwarp();
  }

#pragma unroll
  for (int i = 0; i < RUNS; i++) staged[warp][lane * RUNS + i] = totals[i];
  __syncwarp();
  // The zeros beyond x's ends must not meet an infinite tap.
  if (__any_sync(ALL_LANES, has_bad_tap) && (lag + from < 0 || lag + outputs + to - 1 > g.length)) {
#pragma unroll 1
    for (int i = lane; i < outputs; i += WARP) samples[i] = row.plain(lag + i, from, to);
  }
  if (split.parts == 1 && outputs == TILE) {
#pragma unroll
    for (int i = 0; i < OWNED; i++) row.put(first_out + lane + i * WARP, samples[i * WARP + lane]);
  } else {
#pragma unroll 1
    for (int i = lane; i < outputs; i += WARP) piece.put(row, first_out + i, samples[i], scratch, g, split);
  }
}

// Few outputs. The lanes go along the taps, and each keeps a sum for up to LAGS outputs.
template <typename C, int LAGS, int WARPS>
__global__ void __launch_bounds__(WARPS* WARP, sizeof(typename C::Sum) == 4 ? 32 / WARPS : 1) dot(HT_CORRELATION_PARAMETERS, const Split split) {
  using Sum = typename C::Sum;
  const Piece<C> piece(split);
  if (piece.row >= g.rows || is_ruled_out<C>(scratch, g)) return;
  const Row<C> row(x, h, y, g, g.first_row + piece.row);
  const i64 first_out = piece.tile * LAGS, lag = g.first + first_out;
  const int lane = threadIdx.x % WARP, outputs = min(g.count - first_out, i64(LAGS));
  const i64 to = min((piece.part + 1) * split.taps_per_part, row.end_tap(lag));

  constexpr int UNROLL = 8;
  Sum sums[LAGS] = {};
#pragma unroll 1
  for (i64 n = max(piece.part * split.taps_per_part, row.first_tap(lag + outputs - 1)); n < to; n += UNROLL * WARP) {
    if (n + UNROLL * WARP <= to && lag + n >= 0 && lag + n + UNROLL * WARP + outputs - 1 <= g.length) {
      Sum taps[UNROLL];
#pragma unroll
      for (int u = 0; u < UNROLL; u++) taps[u] = row.h.at(n + lane + u * WARP);
#pragma unroll
      for (int j = 0; j < LAGS; j++) {
        if (j && j >= outputs) break;
        Sum sum{};
#pragma unroll
        for (int u = 0; u < UNROLL; u++) sum += row.x.at(lag + n + lane + u * WARP + j) * taps[u];
        sums[j] += sum;
      }
      continue;
    }
#pragma unroll 2
    for (i64 tap = n + lane; tap < min(n + UNROLL * WARP, to); tap += WARP) {
#pragma unroll
      for (int j = 0; j < LAGS; j++) {
        if (j < outputs && row.x.has(lag + j + tap)) sums[j] += row.x.at(lag + j + tap) * row.h.at(tap);
      }
    }
  }
#pragma unroll
  for (int j = 0; j < LAGS; j++) {
    if (j >= outputs) break;
    const Sum sum = warp_sum(sums[j]);
    if (lane == 0) piece.put(row, first_out + j, sum, scratch, g, split);
  }
}

// A whole block adds up one output if `split.tiles` is 1, and otherwise a thread does.
template <typename C, int THREADS> __global__ void __launch_bounds__(THREADS) add_parts(HT_CORRELATION_PARAMETERS, const Split split) {
  using Sum = typename C::Sum;
  __shared__ Sum of_warp[WARP];
  const bool together = split.tiles == 1;
  const i64 outputs = g.rows * g.count;
  i64 index = together ? blockIdx.x : i64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= outputs || is_ruled_out<C>(scratch, g)) return;
  const Sum* partial = reinterpret_cast<const Sum*>(scratch + split.offset) + index;
  Sum sum{};
#pragma unroll 8
  for (i64 part = together ? threadIdx.x : 0; part < split.parts; part += together ? THREADS : 1) sum += partial[part * outputs];
  if (together) {
    sum = warp_sum(sum);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = sum;
    __syncthreads();
    sum = warp_sum(threadIdx.x < THREADS / WARP ? of_warp[threadIdx.x] : Sum{});
    if (threadIdx.x) return;
  }
  const i64 j = pop(index, g.count);
  Row<C>(x, h, y, g, g.first_row + index).put(j, sum);
}

}  // namespace halotile
