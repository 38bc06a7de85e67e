// Short filters on adjacent float32 or float64 samples. A thread owns U aligned vectors of outputs, and holds the
// aligned vectors of x that cover their windows in registers; L1 serves the overlap between neighbours.
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

// Taps may start anywhere in the first vector. DEPTH bounds them with that lead.
template <typename C, int DEPTH, int U, int THREADS>
__global__ void __launch_bounds__(THREADS) window(HT_CORRELATION_PARAMETERS, const i64 tiles) {
  using T = typename C::Sum;
  constexpr int V = VECTOR<T>, LOADS = DEPTH / V + 1, STRIDE = THREADS * V;
  static_assert(C::UNIT && is_same<T, typename C::X> && is_same<T, typename C::Y> && DEPTH % V == 0, "whole vectors");

  i64 index = blockIdx.x;
  const i64 tile = pop(index, tiles);
  const Row<C> row(x, h, y, g, g.first_row + index);
  const i64 first_out = tile * U * STRIDE + threadIdx.x * V - phase_of(row.y);
  const int lead = phase_of(row.x.start, g.first - phase_of(row.y)), depth = lead + int(g.taps);
  const i64 first_in = g.first + first_out - lead;

  Vector<T> inputs[U][LOADS] = {};
  bool inside[U];
#pragma unroll
  for (int u = 0; u < U; u++) {
    const i64 in = first_in + u * STRIDE, out = first_out + u * STRIDE;
    inside[u] = in >= 0 && in + LOADS * V <= g.length && out >= 0 && out + V <= g.count;
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      if (inside[u] && i * V < depth + V - 1) inputs[u][i] = Vector<T>::load(row.x.start + first_in + u * STRIDE + i * V);
    }
  }
  // Each lane fetches one tap, and shuffles pass them round.
  const T own_tap = row.h.padded(int(threadIdx.x % WARP) - lead);
  static_assert(DEPTH <= WARP, "a tap a lane");

  T sums[U][V] = {};
#pragma unroll
  for (int p = 0; p < DEPTH; p++) {
    if (p >= depth) break;
    if (p < V - 1 && p < lead) continue;
    const T tap = __shfl_sync(ALL_LANES, own_tap, p);
#pragma unroll
    for (int i = 0; i < U * V; i++) sums[i / V][i % V] += inputs[i / V][(p + i % V) / V][(p + i % V) % V] * tap;
  }
  unsigned edges = 0;
#pragma unroll
  for (int u = 0; u < U; u++) {
    if (inside[u]) Vector<T>::rounded(sums[u]).store_global(row.y + first_out + u * STRIDE);
    else edges |= 1 << u;
  }
#pragma unroll 1
  for (; edges; edges &= edges - 1) {
    const i64 out = first_out + (__ffs(edges) - 1) * STRIDE;
#pragma unroll 1
    for (i64 j = max(out, 0ll); j < min(out + V, g.count); j++) row.put(j, row.plain(g.first + j, 0, g.taps));
  }
}

}  // namespace halotile
