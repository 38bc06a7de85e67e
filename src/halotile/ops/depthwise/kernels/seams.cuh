// Initial states and sequence ids change only the outputs just after a seam. So the other kernels run at full
// speed, and this one works those few out again.
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

// With `starts`, each id has its own state; without, each batch's first id has one.
struct Seams {
  i64 states, state_batch, state_channel, state_step, tiles;
  i64 heads_only;  // The ids are already dealt with, so a tile is the first few positions of one sequence.
};

// A block lists the changed ones among its POSITIONS, and its warps take them in turn.
template <typename C, typename State, bool HAS_STATES, int POSITIONS, int CHANNELS, int THREADS>
__global__ void __launch_bounds__(THREADS)
    mend_seams(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w, const typename C::Bias* __restrict__ bias,
               const int* __restrict__ ids, const State* __restrict__ states, const long long* __restrict__ starts,
               typename C::Element* __restrict__ y, const __grid_constant__ Geometry g, const __grid_constant__ Seams s) {
  using Sum = typename C::Sum;
  i64 batch = blockIdx.x;
  const i64 tile = pop(batch, s.tiles), first_channel = pop(batch, ceil_div(g.channels, CHANNELS)) * CHANNELS;
  const auto id_at = [&](i64 at) { return ids ? ids[batch * g.ids_batch + at] : 0; };
  const auto start_of = [&](i64 id) { return starts ? i64(max(min(starts[id], g.length), 0ll)) : 0; };
  const i64 first = s.heads_only ? start_of(tile) : tile * POSITIONS, end = min(first + (s.heads_only ? g.left : POSITIONS), g.length);

  __shared__ int changed[POSITIONS], count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  for (i64 own = first + threadIdx.x; own < end; own += THREADS) {
    const int id = id_at(own);
    bool is_changed = id < 0 || (HAS_STATES && own < g.left);
#pragma unroll 3
    for (i64 at = own - g.dilation; ids && at >= max(own - g.left, 0ll); at -= g.dilation) is_changed |= id_at(at) != id;
    if (s.heads_only ? !starts || id == tile : is_changed) changed[atomicAdd(&count, 1)] = own - first;
  }
  __syncthreads();

  const i64 own_channel = first_channel + threadIdx.x % WARP;
  for (int turn = threadIdx.x / WARP; turn < count; turn += THREADS / WARP) {
    const i64 position = first + changed[turn];
    const int id = id_at(position);
    const bool has_state = HAS_STATES && id >= 0 && (starts ? id < s.states : id == id_at(0));
    const i64 start = has_state ? start_of(id) : 0;
    constexpr int OWNED = CHANNELS / WARP;
    const auto channel = [&](int i) { return min(own_channel + i * WARP, g.channels - 1); };
    Sum sums[OWNED];
#pragma unroll
    for (int i = 0; i < OWNED; i++) sums[i] = bias_of<C>(bias, g, channel(i));
    const State* const state = states + (!has_state ? 0 : starts ? id : batch) * s.state_batch;
    // Every load is made, from a clamped address, since a branch around one would wait for it.
#pragma unroll 4
    for (i64 k = 0; k < g.taps; k++) {
      const i64 at = position - g.left + k * g.dilation, input = max(at, 0ll), slot = at - start + g.left;
      const bool is_input = (id_at(input) == id) & (at >= 0), is_state = has_state && slot >= 0 && slot < g.left;
#pragma unroll
      for (int i = 0; i < OWNED; i++) {
        const Sum own = widen(x[batch * g.x_batch + channel(i) * g.x_channel + input * g.x_step]);
        const Sum earlier = HAS_STATES ? widen(state[channel(i) * s.state_channel + (is_state ? slot : 0) * s.state_step]) : 0;
        sums[i] += (is_input ? own : is_state ? earlier : 0) * Sum(widen(w[channel(i) * g.w_channel + k * g.w_tap]));
      }
    }
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      if (own_channel + i * WARP >= g.channels) break;
      y[batch * g.y_batch + channel(i) * g.y_channel + position * g.y_step] = narrow<typename C::Element>(id < 0 ? 0 : C::activate(sums[i]));
    }
  }
}

}  // namespace halotile
