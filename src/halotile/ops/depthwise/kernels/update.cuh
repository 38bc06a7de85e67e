// Decoding: new tokens are filtered against a state of earlier ones, which is then moved on in place.
#include "ops/common/complex.cuh"
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

struct Pool {
  i64 rows, length, row_step, channel_step, step, counts_step, indices_step;
};

#define HT_UPDATE_PARAMETERS \
  const typename C::Element *__restrict__ x, const typename C::Weight *__restrict__ w, const typename C::Bias *__restrict__ bias, \
      const Count *__restrict__ counts, const Index *__restrict__ indices, State *__restrict__ state, typename C::Element *__restrict__ y, \
      const __grid_constant__ Geometry g, const __grid_constant__ Pool pool

// Any number of tokens, strides and dilation; with `counts`, the state is a ring. One thread a channel.
template <typename C, typename State, typename Count, typename Index> __global__ void update(HT_UPDATE_PARAMETERS) {
  using Sum = typename C::Sum;
  i64 batch = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 channel = pop(batch, g.channels);
  if (batch >= g.batch) return;
  const i64 row = indices ? indices[batch * pool.indices_step] : batch;
  x += batch * g.x_batch + channel * g.x_channel, y += batch * g.y_batch + channel * g.y_channel;
  if (row < 0 || row >= pool.rows) {
    for (i64 token = 0; token < g.length; token++) y[token * g.y_step] = narrow<typename C::Element>(0);
    return;
  }
  state += row * pool.row_step + channel * pool.channel_step;
  const auto wrapped = [&](i64 at) { return pop(at, pool.length); };
  const i64 count = counts && pool.length ? counts[batch * pool.counts_step] : 0;
  const i64 head = count < 0 ? count % pool.length + pool.length : count ? wrapped(count) : 0;
  const auto slot = [&](i64 at) -> State& {
    const i64 own = head + at;
    return state[(own < 0 ? own + pool.length : wrapped(own)) * pool.step];
  };

  for (i64 token = 0; token < g.length; token++) {
    Sum sum = bias_of<C>(bias, g, channel);
#pragma unroll 4
    for (i64 k = 0, at = token - g.left; k < g.taps; k++, at += g.dilation) {
      sum += (at < 0 ? Sum(widen(slot(at))) : widen(x[at * g.x_step])) * Sum(widen(w[channel * g.w_channel + k * g.w_tap]));
    }
    y[token * g.y_step] = narrow<typename C::Element>(C::activate(sum));
  }
  for (i64 at = g.length - pool.length; at < g.length; at++) {
    if (at >= 0) slot(counts ? at : at - g.length) = convert<State>(x[at * g.x_step]);
    else if (!counts) slot(at - g.length) = slot(at);
  }
}

template <typename T, int N> struct alignas(access_bytes(N * sizeof(T))) Run { T at[N]; };

// One token and a short state, with V channels a thread in wide accesses. Weights and channels have no gaps; the
// state has none either, or else it has adjacent channels.
template <typename C, typename State, typename Count, typename Index, int K, int S, int V, bool CHANNELS_LAST> __global__ void step(HT_UPDATE_PARAMETERS) {
  using T = typename C::Element;
  using Sum = typename C::Sum;
  using Slice = Run<State, CHANNELS_LAST ? V : V * S>;
  constexpr int SLICES = CHANNELS_LAST ? S : 1;
  i64 batch = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 channel = pop(batch, g.channels / V) * V;
  if (batch >= g.batch) return;
  const i64 row = indices ? indices[batch * pool.indices_step] : batch;
  Sum results[V] = {};
  if (row >= 0 && row < pool.rows) {
    const auto place = [&](int i) { return reinterpret_cast<Slice*>(state + row * pool.row_step + channel * pool.channel_step + i * pool.step); };
    Slice held[SLICES];
#pragma unroll
    for (int i = 0; i < SLICES; i++) held[i] = *place(i);
    const auto token = *reinterpret_cast<const Run<T, V>*>(x + batch * g.x_batch + channel);
    const auto taps = Pack<typename C::Weight, V * K>::load(w + channel * K);
#pragma unroll
    for (int v = 0; v < V; v++) {
      const auto entry = [&](int i) -> State& { return CHANNELS_LAST ? held[i].at[v] : held[0].at[v * S + i]; };
      Sum sum = bias_of<C>(bias, g, channel + v);
#pragma unroll
      for (int k = 0; k < K; k++) sum += (k < K - 1 ? Sum(widen(entry(S - K + 1 + k))) : widen(token.at[v])) * Sum(taps[v * K + k]);
      results[v] = C::activate(sum);
#pragma unroll
      for (int i = 0; i < S; i++) entry(i) = i < S - 1 ? entry(i + 1) : convert<State>(token.at[v]);
    }
#pragma unroll
    for (int i = 0; i < SLICES; i++) *place(i) = held[i];
  }
  Pack<T, V>::rounded(results).store_global(y + batch * g.y_batch + channel);
}

}  // namespace halotile
