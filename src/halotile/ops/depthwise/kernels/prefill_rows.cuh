// A whole prefill in one launch, for short undilated filters with positions adjacent in memory.
//
// A block owns the whole rows of a few channels. It convolves each as one long sequence. Then, while they are still in
// the cache, it works the heads out again and clears the tokens that no live sequence has.
#include "ops/depthwise/kernels/head.cuh"
#include "ops/depthwise/kernels/rows_window.cuh"

namespace halotile::serving {

struct RowGroups {
  unsigned pieces;           // Those that `convolve_rows` cuts one channel's row into.
  Divisor together, groups;  // The channels of a block, and the blocks for all channels.
};

// Each lane of a warp looks at one stretch, and then the whole warp clears those that need it.
template <typename C, typename G, typename P>
HT_INLINE void clear_strays(const Tokens<C, G>& tokens, const Sequences<P, int>& sequences, unsigned first_channel,
                            unsigned channels) {
  const int lane = threadIdx.x % WARP, stretches = sequences.packing.count + 2;
  for (int first = threadIdx.x - lane; first < stretches; first += blockDim.x) {
    const Sequence<int> own = sequences.stretch(min(first + lane, stretches - 1));
    const bool is_stray = first + lane < stretches && !own.is_live && own.start < own.end;
    for (unsigned owners = __ballot_sync(ALL_LANES, is_stray); owners; owners &= owners - 1) {
      const int start = __shfl_sync(ALL_LANES, own.start, __ffs(owners) - 1);
      const int end = __shfl_sync(ALL_LANES, own.end, __ffs(owners) - 1);
      for (unsigned channel = first_channel; channel < first_channel + channels; channel++) {
        for (int at = start + lane; at < end; at += WARP) tokens.template lane<1, int>(0, channel).store_nothing(at);
      }
    }
  }
}

// G has no gates. SHIFT and U are those of `convolve_rows`.
template <typename C, typename G, typename P, int K, int SHIFT, int U, Order SOURCE, Order TARGET, int MOST_THREADS,
          int BLOCKS>
__global__ void __launch_bounds__(MOST_THREADS, BLOCKS)
    prefill_rows(HT_PREFILL_PARAMETERS, const __grid_constant__ RowGroups rows, const __grid_constant__ Tiling tiling) {
  unsigned row = blockIdx.x;
  const unsigned first_channel = rows.groups.pop(row) * rows.together.value;
  const unsigned channels = min(rows.together.value, unsigned(g.channels) - first_channel);
  const Tokens<C, G> tokens{x, input_gate, output_gate, residual, y, g, gate_steps};
  const Sequences<P, int> sequences{starts, slots, flags, packing, int(g.length)};
  const unsigned heads = (starts ? unsigned(packing.count) : 1) * rows.together.value;

  Head<C, G, P, K, 1, false, SOURCE, TARGET> head;
  const auto load_head = [&](unsigned n) {
    if (n >= heads) return false;
    const unsigned channel = rows.together.pop(n);
    head.own = sequences[starts ? n : row], head.channel = first_channel + channel;
    if (!head.own.is_live || channel >= channels) return false;
    head.load(tokens, w, bias, source, packing);
    return true;
  };
  const bool has_head = load_head(threadIdx.x);  // Its loads are in flight while the rows are convolved.

  const unsigned first_piece = (row * unsigned(g.channels) + first_channel) * rows.pieces;
#pragma unroll 1
  for (unsigned piece = threadIdx.x; piece < channels * rows.pieces; piece += blockDim.x) {
    convolve_rows<C, K, 1, 1, SHIFT, U, MOST_THREADS, false, true>(x, w, bias, y, g, tiling, NoGates<C>{}, nullptr,
                                                                   first_piece + piece);
  }
  __syncthreads();

  if (has_head) head.finish(tokens, target, packing);
#pragma unroll 1
  for (unsigned n = threadIdx.x + blockDim.x; n < heads; n += blockDim.x) {
    if (load_head(n)) head.finish(tokens, target, packing);
  }
  if (starts) clear_strays(tokens, sequences, first_channel, channels);
}

}  // namespace halotile::serving
