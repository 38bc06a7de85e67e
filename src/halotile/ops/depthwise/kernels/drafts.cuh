// Decoding with gates, and speculative decoding.
//
// There, a state holds the last step's history but for its oldest entry, and then that step's tokens. `counts` says
// how many of those were accepted, and so where this step's history starts.
#include "ops/depthwise/kernels/update.cuh"

namespace halotile::serving {

#define HT_GATED_UPDATE_PARAMETERS                                                                           \
  HT_UPDATE_ARRAYS, const typename G::Input* __restrict__ input_gate,                                        \
      const typename G::Output* __restrict__ output_gate, const typename G::Residual* __restrict__ residual, \
      HT_UPDATE_SIZES, const __grid_constant__ GateSteps gate_steps

// A thread's V channels of one request. A request whose row or history is not in the pool is not live.
template <int V, bool SPECULATIVE>
struct Request {
  i64 batch, channel, row, history = 0;
  bool exists, is_live;

  template <typename Count, typename Index>
  HT_INLINE Request(const Count* counts, const Index* indices, const Geometry& g, const Pool& pool) {
    batch = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    channel = pop(batch, g.channels / V) * V;
    exists = batch < g.batch;
    row = exists && indices ? indices[batch * pool.indices_step] : batch;
    is_live = row >= 0 && row < pool.rows;
    if constexpr (SPECULATIVE) {
      const i64 accepted = exists ? counts[batch * pool.counts_step] : 0;
      is_live &= accepted >= 1 && accepted <= pool.length - g.left + 1;
      history = is_live ? accepted - 1 : 0;
    }
  }

  HT_INLINE i64 offset(const Pool& pool) const { return row * pool.row_step + channel * pool.channel_step; }
};

// As `update`.
template <typename C, typename State, typename Count, typename Index, typename G, bool SPECULATIVE>
__global__ void gated_update(HT_GATED_UPDATE_PARAMETERS) {
  const Request<1, SPECULATIVE> own(counts, indices, g, pool);
  if (!own.exists) return;
  const auto lane =
      Tokens<C, G>{x, input_gate, output_gate, residual, y, g, gate_steps}.template lane<1>(own.batch, own.channel);
  if (!own.is_live) return lane.store_nothing(0, g.length);
  state += own.offset(pool);
  const auto input = [&](i64 at) { return lane.input(at).gated()[0]; };
  const auto store = [&](i64 token, typename C::Sum result) {
    typename C::Sum results[] = {result};
    lane.store(token, results, lane.closing(token));
  };
  if constexpr (SPECULATIVE) {
    const auto earlier = [&](i64 at) { return state[(own.history + g.left + at) * pool.step]; };
    filter_tokens<C>(w, bias, g, own.channel, earlier, input, store);
    for (i64 entry = 0, at = 1 - g.left; at < g.length; entry++, at++)
      state[entry * pool.step] = at < 0 ? earlier(at) : convert<State>(input(at));
  } else {
    update_channel<C>(w, bias, counts, state, g, pool, own.batch, own.channel, input, store);
  }
}

// As `step`.
template <typename C, typename State, typename Count, typename Index, typename G, int K, int S, int V,
          bool CHANNELS_LAST>
__global__ void gated_step(HT_GATED_UPDATE_PARAMETERS) {
  using Sum = typename C::Sum;
  const Request<V, false> own(counts, indices, g, pool);
  if (!own.exists) return;
  const auto lane =
      Tokens<C, G>{x, input_gate, output_gate, residual, y, g, gate_steps}.template lane<V>(own.batch, own.channel);
  const auto input = lane.input(0);
  const auto closing = lane.closing(0);
  const auto load_token = [&] {
    Run<Sum, V> token;
#pragma unroll
    for (int v = 0; v < V; v++) token.at[v] = input.gated()[v];
    return token;
  };
  const auto store = [&](Sum(&results)[V]) { lane.store(0, results, closing); };
  step_channels<C, K, S, V, CHANNELS_LAST>(w, bias, state, g, pool, own.row, own.channel, load_token, store);
}

// Speculative decoding with a short undilated filter. The history slides along in registers, and the tokens are
// loaded AT_ONCE at a time.
template <typename C, typename State, typename Count, typename Index, typename G, int K, int V, bool PACKED_FILTERS,
          int AT_ONCE>
__global__ void verify_drafts(HT_GATED_UPDATE_PARAMETERS) {
  using Sum = typename C::Sum;
  using Own = Lane<C, G, V>;
  using Entry = Run<State, V>;
  constexpr int REACH = K - 1;
  const Request<V, true> own(counts, indices, g, pool);
  if (!own.exists) return;
  const Own lane =
      Tokens<C, G>{x, input_gate, output_gate, residual, y, g, gate_steps}.template lane<V>(own.batch, own.channel);
  if (!own.is_live) return lane.store_nothing(0, g.length);
  const auto entry = [&](i64 i) -> Entry& {
    return *reinterpret_cast<Entry*>(state + own.offset(pool) + i * pool.step);
  };
  Entry history[REACH];
#pragma unroll
  for (int i = 0; i < REACH; i++) history[i] = entry(own.history + i);
  Filters<C, K, V, PACKED_FILTERS> filters;
  filters.load(w, bias, g, own.channel);

  Sum window[K][V];
  for (i64 first = 0; first < g.length; first += AT_ONCE) {
    typename Own::Input inputs[AT_ONCE];
    typename Own::Closing closings[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      inputs[i] = lane.input(min(first + i, g.length - 1));
      closings[i] = lane.closing(min(first + i, g.length - 1));
    }
    if (first == 0) {  // Only now, so that the tokens' loads need not wait for the history.
#pragma unroll
      for (int i = 0; i < REACH * V; i++) window[1 + i / V][i % V] = widen(history[i / V].at[i % V]);
#pragma unroll
      for (int i = 1; i < REACH; i++) entry(i - 1) = history[i];
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      if (first + i >= g.length) return;
      Entry newest;
#pragma unroll
      for (int v = 0; v < V; v++) {
#pragma unroll
        for (int k = 0; k < REACH; k++) window[k][v] = window[k + 1][v];
        window[REACH][v] = inputs[i].gated()[v];
        newest.at[v] = convert<State>(window[REACH][v]);
      }
      Sum results[V];
      filters.apply(results, [&](int k, int v) { return window[k][v]; });
      lane.store(first + i, results, closings[i]);
      entry(REACH - 1 + first + i) = newest;
    }
  }
}

}  // namespace halotile::serving
