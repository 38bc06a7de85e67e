// Sequence ids and initial states change only the outputs just after a seam. So the plain causal kernels run at
// full speed, and this one works those few out again.
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

// The twin is in streaming.py. With `starts`, each id has its own state; without, each batch's first id has one.
struct Seams {
  i64 ids_batch, ids_step, states, state_batch, state_channel, state_step, starts_step, tiles;
};

template <typename C, typename State, int CHANNELS, int THREADS>
__global__ void __launch_bounds__(THREADS)
    mend_seams(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w, const typename C::Bias* __restrict__ bias,
               const int* __restrict__ ids, const State* __restrict__ states, const long long* __restrict__ starts,
               typename C::Element* __restrict__ y, const __grid_constant__ Geometry g, const __grid_constant__ Seams s) {
  using Sum = typename C::Sum;
  i64 batch = blockIdx.x;
  const i64 first = pop(batch, s.tiles) * WARP, first_channel = pop(batch, ceil_div(g.channels, CHANNELS)) * CHANNELS;
  const auto id_at = [&](i64 at) { return ids ? ids[batch * s.ids_batch + at * s.ids_step] : 0; };

  const i64 own = first + threadIdx.x % WARP;
  bool is_changed = false;
  if (own < g.length) {
    const int id = id_at(own);
    is_changed = id < 0 || (states && own < g.left);
    for (i64 at = own - g.dilation; ids && at >= max(own - g.left, 0ll); at -= g.dilation) is_changed |= id_at(at) != id;
  }
  for (unsigned changed = __ballot_sync(ALL_LANES, is_changed); changed; changed &= changed - 1) {
    const i64 position = first + __ffs(changed) - 1;
    const int id = id_at(position);
    const bool has_state = states && id >= 0 && (starts ? id < s.states : id == id_at(0));
    const i64 start = has_state && starts ? max(min(starts[id * s.starts_step], g.length), 0ll) : 0;
    constexpr int OWNED = CHANNELS / THREADS;
    const auto channel = [&](int i) { return min(first_channel + i * THREADS + threadIdx.x, g.channels - 1); };
    Sum sums[OWNED];
#pragma unroll
    for (int i = 0; i < OWNED; i++) sums[i] = bias_of<C>(bias, g, channel(i));
#pragma unroll 4
    for (i64 k = 0; k < g.taps; k++) {
      const i64 at = position - g.left + k * g.dilation;
      const bool is_input = at >= 0 && id_at(at) == id, is_state = has_state && at < start && at - start >= -g.left;
#pragma unroll
      for (int i = 0; i < OWNED; i++) {
        Sum value = 0;
        if (is_input) value = widen(x[batch * g.x_batch + channel(i) * g.x_channel + at * g.x_step]);
        else if (is_state) value = widen(states[(starts ? id : batch) * s.state_batch + channel(i) * s.state_channel + (at - start + g.left) * s.state_step]);
        sums[i] += value * Sum(widen(w[channel(i) * g.w_channel + k * g.w_tap]));
      }
    }
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      if (first_channel + i * THREADS + threadIdx.x >= g.channels) break;
      y[batch * g.y_batch + channel(i) * g.y_channel + position * g.y_step] = narrow<typename C::Element>(id < 0 ? 0 : C::activate(sums[i]));
    }
  }
}

}  // namespace halotile
