// The second launch of a prefill with any filter and any strides. The first has convolved each row as one sequence.
// This one works the heads out again, clears the tokens that no live sequence has, and writes the new states.
#include "ops/depthwise/kernels/packing.cuh"

namespace halotile::serving {

struct Mending {
  i64 together;       // The channels of a block.
  i64 has_heads;      // If not, the outputs are already right.
  i64 channels_last;  // Whether neighbouring threads take neighbouring channels, or else positions.
};

// A block takes some channels of one stretch.
template <typename C, typename G, typename P, int THREADS>
__global__ void __launch_bounds__(THREADS) mend_heads(HT_PREFILL_PARAMETERS, const __grid_constant__ Mending m) {
  using Sum = typename C::Sum;
  using Target = typename P::Target;
  i64 n = blockIdx.x;
  const i64 first_channel = pop(n, (g.channels + m.together - 1) / m.together) * m.together;
  const i64 channels = min(m.together, g.channels - first_channel);
  const Tokens<C, G> tokens{x, input_gate, output_gate, residual, y, g, gate_steps};
  const Sequences<P, i64> sequences{starts, slots, flags, packing, g.length};
  const Sequence<i64> own = sequences.stretch(n);
  const i64 count = own.end - own.start;

  struct Place {
    i64 channel, position;
  };
  const auto place_of = [&](i64 item, i64 positions) -> Place {
    const i64 fastest = pop(item, m.channels_last ? channels : positions);
    return m.channels_last ? Place{first_channel + fastest, item} : Place{first_channel + item, fastest};
  };
  const auto earlier = [&](i64 channel, i64 entry) {
    const i64 offset = packing.source.offset(own.slot, channel) + entry * packing.source.step;
    return own.resumes ? source[offset] : typename P::Source{};
  };

  const i64 mended = !own.is_live ? count : m.has_heads ? min(count, g.left) : 0;
  for (i64 item = threadIdx.x; item < mended * channels; item += THREADS) {
    const Place place = place_of(item, mended);
    const i64 channel = place.channel, position = place.position;
    const auto lane = tokens.template lane<1>(own.row, channel);
    if (!own.is_live) {
      lane.store_nothing(own.start + position);
      continue;
    }
    const auto closing = lane.closing(own.start + position);
    Sum sum = bias_of<C>(bias, g, channel);
    const auto add_taps = [&](i64 first, i64 end, const auto& sample) {
      const typename C::Weight* const filter = w + channel * g.w_channel;
#pragma unroll 4
      for (i64 k = first; k < end; k++) sum += sample(position + k * g.dilation) * Sum(widen(filter[k * g.w_tap]));
    };
    // Two loops, since a branch in one would wait for each load.
    i64 in_state = g.left - position + g.dilation - 1;
    pop(in_state, g.dilation);
    if (own.resumes) add_taps(0, in_state, [&](i64 entry) { return Sum(widen(earlier(channel, entry))); });
    add_taps(in_state, g.taps, [&](i64 at) { return lane.input(own.start + at - g.left).gated()[0]; });
    Sum results[] = {C::activate(sum)};
    lane.store(own.start + position, results, closing);
  }
  if (!own.is_live || !target) return;

  // After a short sequence, old entries move towards the front. So the block goes from the front, and in each round
  // all threads read before any writes. The first barrier also waits for the heads.
  for (i64 round = 0; round < g.left * channels; round += THREADS) {
    const bool has_item = round + threadIdx.x < g.left * channels;
    const auto [channel, entry] = place_of(round + threadIdx.x, g.left);
    const i64 at = count - g.left + entry;
    Target value{};
    if (has_item && at < 0) value = convert<Target>(earlier(channel, at + g.left));
    if (has_item && at >= 0)
      value = convert<Target>(tokens.template lane<1>(own.row, channel).input(own.start + at).gated()[0]);
    __syncthreads();
    if (has_item) target[packing.target.offset(own.slot, channel) + entry * packing.target.step] = value;
  }
}

}  // namespace halotile::serving
