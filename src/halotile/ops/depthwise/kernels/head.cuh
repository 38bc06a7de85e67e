// One sequence's head and state, for V channels and a short undilated filter, in one thread's registers.
#pragma once
#include "ops/depthwise/kernels/packing.cuh"

namespace halotile::serving {

// Every load is made, from a clamped position, since a branch round one would wait for it. What is loaded from the
// wrong place reaches only outputs that are not stored.
template <typename C, typename G, typename P, int K, int V, bool PACKED_FILTERS, Order SOURCE, Order TARGET>
struct Head {
  using Sum = typename C::Sum;
  using Own = Lane<C, G, V, int>;
  static constexpr int REACH = K - 1;

  Sequence<int> own;
  unsigned channel;
  Filters<C, K, V, PACKED_FILTERS> filters;
  typename Own::Input firsts[REACH], lasts[REACH];
  typename Own::Closing closings[REACH];
  Entries<typename P::Source, V, REACH, SOURCE> earlier;

  // For a live sequence. Nothing here waits for a load.
  HT_INLINE void load(const Tokens<C, G>& tokens, const typename C::Weight* w, const typename C::Bias* bias,
                      const typename P::Source* source, const Packing& packing) {
    const Own lane = tokens.template lane<V, int>(own.row, channel);
    if constexpr (SOURCE != Order::ABSENT) earlier.load(source, packing.source, own.slot, channel);
#pragma unroll
    for (int i = 0; i < REACH; i++) {
      const int early = min(own.start + i, int(tokens.g.length) - 1);
      firsts[i] = lane.input(early), closings[i] = lane.closing(early);
      lasts[i] = lane.input(max(own.end - REACH + i, 0));
    }
    filters.load(w, bias, tokens.g, channel);
  }

  HT_INLINE void finish(const Tokens<C, G>& tokens, typename P::Target* target, const Packing& packing) {
    const Own lane = tokens.template lane<V, int>(own.row, channel);
    const int count = own.end - own.start;
    earlier.clear_unless(own.resumes);
#pragma unroll
    for (int i = 0; i < REACH; i++) {
      Sum results[V];
      filters.apply(results, [&](int k, int v) {
        return i + k < REACH ? Sum(widen(earlier(i + k, v))) : firsts[i + k - REACH].gated()[v];
      });
      lane.store(own.start + i, results, closings[i], i < count);
    }
    if constexpr (TARGET != Order::ABSENT) {
      Entries<typename P::Target, V, REACH, TARGET> later;
#pragma unroll
      for (int i = 0; i < REACH * V; i++)
        later(i / V, i % V) = convert<typename P::Target>(lasts[i / V].gated()[i % V]);
      if (count < REACH) later.keep_last(earlier, REACH - count);
      later.store(target, packing.target, own.slot, channel);
    }
  }
};

}  // namespace halotile::serving
