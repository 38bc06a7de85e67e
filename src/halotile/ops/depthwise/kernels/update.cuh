// Decoding: new tokens are filtered against a state of earlier ones, which is then moved on in place.
#pragma once
#include "ops/depthwise/kernels/lanes.cuh"

namespace halotile {

struct Pool {
  i64 rows, length, row_step, channel_step, step, counts_step, indices_step;
};

#define HT_UPDATE_ARRAYS                                                                                              \
  const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,                                \
      const typename C::Bias* __restrict__ bias, const Count* __restrict__ counts, const Index* __restrict__ indices, \
      State* __restrict__ state, typename C::Element* __restrict__ y
#define HT_UPDATE_SIZES const __grid_constant__ Geometry g, const __grid_constant__ Pool pool

// One channel's new tokens. `earlier(at)` is the state's entry at a negative position, and `input(at)` is a token.
template <typename C, typename Earlier, typename Input, typename Store>
HT_INLINE void filter_tokens(const typename C::Weight* w, const typename C::Bias* bias, const Geometry& g, i64 channel,
                             Earlier earlier, Input input, Store store) {
  using Sum = typename C::Sum;
  for (i64 token = 0; token < g.length; token++) {
    Sum sum = bias_of<C>(bias, g, channel);
#pragma unroll 4
    for (i64 k = 0, at = token - g.left; k < g.taps; k++, at += g.dilation) {
      sum += (at < 0 ? Sum(widen(earlier(at))) : widen(input(at))) * Sum(widen(w[channel * g.w_channel + k * g.w_tap]));
    }
    store(token, C::activate(sum));
  }
}

// One channel of one row. With `counts`, the state is a ring.
template <typename C, typename State, typename Count, typename Input, typename Store>
HT_INLINE void update_channel(const typename C::Weight* w, const typename C::Bias* bias, const Count* counts,
                              State* state, const Geometry& g, const Pool& pool, i64 batch, i64 channel, Input input,
                              Store store) {
  const auto wrapped = [&](i64 at) { return pop(at, pool.length); };
  const i64 count = counts && pool.length ? counts[batch * pool.counts_step] : 0;
  const i64 head = count < 0 ? count % pool.length + pool.length : count ? wrapped(count) : 0;
  const auto slot = [&](i64 at) -> State& {
    const i64 own = head + at;
    return state[(own < 0 ? own + pool.length : wrapped(own)) * pool.step];
  };
  filter_tokens<C>(w, bias, g, channel, slot, input, store);
  for (i64 at = g.length - pool.length; at < g.length; at++) {
    if (at >= 0) {
      slot(counts ? at : at - g.length) = convert<State>(input(at));
    } else if (!counts) {
      slot(at - g.length) = slot(at);
    }
  }
}

// Any number of tokens, strides and dilation. One thread a channel.
template <typename C, typename State, typename Count, typename Index>
__global__ void update(HT_UPDATE_ARRAYS, HT_UPDATE_SIZES) {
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
  update_channel<C>(
      w, bias, counts, state, g, pool, batch, channel, [&](i64 at) { return x[at * g.x_step]; },
      [&](i64 token, typename C::Sum result) { y[token * g.y_step] = narrow<typename C::Element>(result); });
}

// One token and a short state, with V channels a thread in wide accesses. Weights and channels have no gaps; the
// state has none either, or else it has adjacent channels. `load_token()` gives a Run of V inputs.
template <typename C, int K, int S, int V, bool CHANNELS_LAST, typename State, typename LoadToken, typename Store>
HT_INLINE void step_channels(const typename C::Weight* w, const typename C::Bias* bias, State* state, const Geometry& g,
                             const Pool& pool, i64 row, i64 channel, LoadToken load_token, Store store) {
  using Sum = typename C::Sum;
  using Slice = Run<State, CHANNELS_LAST ? V : V * S>;
  constexpr int SLICES = CHANNELS_LAST ? S : 1;
  Sum results[V] = {};
  if (row >= 0 && row < pool.rows) {
    const auto place = [&](int i) {
      return reinterpret_cast<Slice*>(state + row * pool.row_step + channel * pool.channel_step + i * pool.step);
    };
    Slice held[SLICES];
#pragma unroll
    for (int i = 0; i < SLICES; i++) held[i] = *place(i);
    const auto token = load_token();
    const auto taps = Pack<typename C::Weight, V * K>::load(w + channel * K);
#pragma unroll
    for (int v = 0; v < V; v++) {
      const auto entry = [&](int i) -> State& { return CHANNELS_LAST ? held[i].at[v] : held[0].at[v * S + i]; };
      Sum sum = bias_of<C>(bias, g, channel + v);
#pragma unroll
      for (int k = 0; k < K; k++)
        sum += (k < K - 1 ? Sum(widen(entry(S - K + 1 + k))) : widen(token.at[v])) * Sum(taps[v * K + k]);
      results[v] = C::activate(sum);
#pragma unroll
      for (int i = 0; i < S; i++) entry(i) = i < S - 1 ? entry(i + 1) : convert<State>(token.at[v]);
    }
#pragma unroll
    for (int i = 0; i < SLICES; i++) *place(i) = held[i];
  }
  store(results);
}

template <typename C, typename State, typename Count, typename Index, int K, int S, int V, bool CHANNELS_LAST>
__global__ void step(HT_UPDATE_ARRAYS, HT_UPDATE_SIZES) {
  using T = typename C::Element;
  i64 batch = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 channel = pop(batch, g.channels / V) * V;
  if (batch >= g.batch) return;
  const i64 row = indices ? indices[batch * pool.indices_step] : batch;
  step_channels<C, K, S, V, CHANNELS_LAST>(
      w, bias, state, g, pool, row, channel,
      [&] { return *reinterpret_cast<const Run<T, V>*>(x + batch * g.x_batch + channel); },
      [&](typename C::Sum(&results)[V]) {
        Pack<T, V>::rounded(results).store_global(y + batch * g.y_batch + channel);
      });
}

}  // namespace halotile
