// A whole prefill in one launch, for short undilated filters with channels adjacent in memory.
//
// A thread has V channels, and a block takes either a tile of tokens or one sequence's head and state. A tile is
// convolved as if there were one long sequence. While its loads are in flight each warp looks up which of its tokens
// are in heads, and it leaves those alone. So each output is written once, and no warp waits for another.
#include "ops/depthwise/kernels/head.cuh"

namespace halotile::serving {

// A turn is a tile or a head. The heads are spread evenly among the tiles, so that each tends to run at about the time
// of its sequence's tiles, and finds their tokens in L2.
struct Turns {
  unsigned heads_share;  // Of the turns, in units of 2^-32.
  Divisor groups, tiles;

  HT_INLINE unsigned heads_before(unsigned turn) const { return (size_t(turn) * heads_share + 0xffffffffu) >> 32; }
};

// A bit for each token of a tile. One with neither bit is in no sequence, or in one that is skipped.
struct Roles {
  unsigned in_head, in_body;
};

// All lanes of a warp call it together. Each round of the search narrows the sequences down 32 times.
template <int REACH, int TILE, typename P>
HT_INLINE Roles roles_in_tile(const Sequences<P, int>& sequences, int row, int first) {
  const auto bits_before = [&](int position) { return (1u << min(max(position - first, 0), TILE)) - 1; };
  const auto roles_of = [&](const Sequence<int>& own) -> Roles {
    const unsigned all = own.is_live ? bits_before(own.end) & ~bits_before(own.start) : 0;
    return {all & bits_before(own.start + REACH), all & ~bits_before(own.start + REACH)};
  };
  if (!sequences.starts) return roles_of(sequences[row]);

  const int lane = threadIdx.x % WARP, count = sequences.packing.count;
  int lowest = 0;
  for (int apart = count; apart > WARP;) {
    apart = ceil_div(apart, WARP);
    const int probe = lowest + lane * apart;
    const bool has_begun = (sequences.start_of(min(probe, count)) <= first) & (probe < count);
    lowest += max(31 - __clz(__ballot_sync(ALL_LANES, has_begun)), 0) * apart;
  }
  Roles roles{};
  for (; lowest < count; lowest += WARP) {
    const Sequence<int> own = sequences[min(lowest + lane, count - 1)];
    const Roles more = roles_of(own);
    roles.in_head |= __reduce_or_sync(ALL_LANES, more.in_head);
    roles.in_body |= __reduce_or_sync(ALL_LANES, more.in_body);
    if (__any_sync(ALL_LANES, own.end >= first + TILE)) break;
  }
  return roles;
}

// As in a head, positions are clamped.
template <typename C, typename G, typename P, int K, int V, int TILE, bool PACKED_FILTERS, Order SOURCE, Order TARGET,
          int MOST_THREADS>
__global__ void __launch_bounds__(MOST_THREADS) prefill(HT_PREFILL_PARAMETERS, const __grid_constant__ Turns turns) {
  using Sum = typename C::Sum;
  using Own = Lane<C, G, V, int>;
  constexpr int REACH = K - 1;
  unsigned turn = blockIdx.x;
  const unsigned wanted_channel = (turns.groups.pop(turn) * blockDim.x + threadIdx.x) * V;
  const bool has_channels = wanted_channel < unsigned(g.channels);  // Lanes with none still take part in the search.
  const unsigned channel = has_channels ? wanted_channel : 0, heads = turns.heads_before(turn);
  const int length = g.length;
  const Tokens<C, G> tokens{x, input_gate, output_gate, residual, y, g, gate_steps};
  const Sequences<P, int> sequences{starts, slots, flags, packing, length};
  const auto not_before = [](int at) { return max(at, 0); };
  const auto not_after = [&](int at) { return min(at, length - 1); };

  if (turns.heads_before(turn + 1) == heads) {
    unsigned row = turn - heads;
    const int first = turns.tiles.pop(row) * TILE;
    const Own lane = tokens.template lane<V, int>(row, channel);
    typename Own::Input inputs[REACH + TILE];
    typename Own::Closing closings[TILE];
#pragma unroll
    for (int i = 0; i < REACH; i++) inputs[i] = lane.input(not_before(first - REACH + i));
#pragma unroll
    for (int i = 0; i < TILE; i++) {
      inputs[REACH + i] = lane.input(not_after(first + i));
      closings[i] = lane.closing(not_after(first + i));
    }
    Filters<C, K, V, PACKED_FILTERS> filters;
    filters.load(w, bias, g, channel);
    const Roles roles = roles_in_tile<REACH, TILE>(sequences, row, first);
    if (!has_channels) return;

#pragma unroll
    for (int i = 0; i < TILE; i++) {
      Sum results[V];
      filters.apply(results, [&](int k, int v) { return inputs[i + k].gated()[v]; });
      lane.store(first + i, results, closings[i], roles.in_body >> i & 1);
    }
    unsigned strays = ~(roles.in_head | roles.in_body) & ((1u << min(length - first, TILE)) - 1);
    for (; strays; strays &= strays - 1) lane.store_nothing(first + __ffs(strays) - 1);
    return;
  }

  Head<C, G, P, K, V, PACKED_FILTERS, SOURCE, TARGET> head;
  head.own = sequences[heads], head.channel = channel;
  if (!head.own.is_live || !has_channels) return;
  head.load(tokens, w, bias, source, packing);
  head.finish(tokens, target, packing);
}

}  // namespace halotile::serving
