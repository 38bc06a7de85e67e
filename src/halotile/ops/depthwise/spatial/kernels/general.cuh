// Any shape, strides and windows, with no tiles: a thread takes one element at a time.
#include "ops/common/boundary.cuh"
#include "ops/depthwise/kernels/backward.cuh"

namespace halotile {

// Steps count elements. The axes are batch, channel, plane, row and column.
struct Volume {
  i64 extents[5], steps[5];
};

struct Sliding {
  i64 taps, stride, dilation, left, right;
  i64 taps_apart, outputs_apart;  // Between two that join the same position with an output.
};

struct General {
  Volume x, y, weight;
  Sliding windows[3];
  i64 bias_step;
  i64 first[5], count[5];  // The part of the array that a launch goes through.
  int channels_last;       // Whether neighbouring threads take neighbouring channels.
};

struct Element {
  i64 at[5];

  HT_INLINE Element(const General& g, i64 index) {
    if (g.channels_last) at[1] = pop(index, g.count[1]);
#pragma unroll
    for (int axis = 4; axis >= 2; axis--) at[axis] = g.first[axis] + pop(index, g.count[axis]);
    if (!g.channels_last) at[1] = pop(index, g.count[1]);
    at[0] = index;
  }

  HT_INLINE i64 offset_in(const Volume& array) const {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < 5; axis++) offset += at[axis] * array.steps[axis];
    return offset;
  }
};

template <typename Visit>
HT_INLINE void for_each_element(const General& g, Visit visit) {
  const i64 count = g.count[0] * g.count[1] * g.count[2] * g.count[3] * g.count[4];
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += i64(gridDim.x) * blockDim.x)
    visit(Element(g, i));
}

HT_INLINE i64 filter_offset(const General& g, i64 filter) {
  const i64 member = pop(filter, g.weight.extents[1]);
  return filter * g.weight.steps[0] + member * g.weight.steps[1];
}

// The position in x that a tap of an output meets along one axis, or -1 for a zero.
template <Boundary BOUNDARY>
HT_INLINE i64 position_met(const General& g, int axis, i64 output, i64 tap) {
  const Sliding& window = g.windows[axis - 2];
  const i64 length = g.x.extents[axis];
  const i64 at = sample_position<BOUNDARY>(output * window.stride + tap * window.dilation - window.left, length);
  return at >= 0 && at < length ? at : -1;
}

// An output's sum over the taps along AXIS and the axes after it.
template <typename C, Boundary BOUNDARY, int AXIS = 2>
HT_INLINE void add_window(typename C::Sum& sum, const General& g, const Element& output, const typename C::Element* x,
                          const typename C::Weight* w) {
  if constexpr (AXIS == 5) {
    sum += widen(*x) * typename C::Sum(widen(*w));
  } else {
    constexpr int AT_ONCE = AXIS == 4 ? 4 : 1;
#pragma unroll AT_ONCE
    for (i64 tap = 0; tap < g.windows[AXIS - 2].taps; tap++) {
      const i64 at = position_met<BOUNDARY>(g, AXIS, output.at[AXIS], tap);
      if (at >= 0)
        add_window<C, BOUNDARY, AXIS + 1>(sum, g, output, x + at * g.x.steps[AXIS], w + tap * g.weight.steps[AXIS]);
    }
  }
}

// With `outer`, y is that gradient taken back through the activation.
template <typename C, Boundary BOUNDARY>
__global__ void general_convolve(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
                                 const typename C::Bias* __restrict__ bias,
                                 const typename C::Element* __restrict__ outer, typename C::Element* __restrict__ y,
                                 const __grid_constant__ General g, const __grid_constant__ Volume outer_volume) {
  const i64 multiplier = g.y.extents[1] / g.x.extents[1];
  for_each_element(g, [&](const Element& output) {
    const i64 filter = output.at[1];
    i64 channel = filter;
    pop(channel, multiplier);
    typename C::Sum sum = bias ? widen(bias[filter * g.bias_step]) : 0;
    add_window<C, BOUNDARY>(sum, g, output, x + output.at[0] * g.x.steps[0] + channel * g.x.steps[1],
                            w + filter_offset(g, filter));
    sum = outer ? widen(outer[output.offset_in(outer_volume)]) * C::slope(sum) : C::activate(sum);
    y[output.offset_in(g.y)] = narrow<typename C::Element>(sum);
  });
}

// Calls visit(position) for a sample's own position, and for each in the padding that repeats it.
template <Boundary BOUNDARY, typename Visit>
HT_INLINE void for_each_repeat(const Sliding& window, i64 at, i64 length, Visit visit) {
  if constexpr (BOUNDARY == Boundary::ZEROS) {
    visit(at);
  } else if constexpr (BOUNDARY == Boundary::REPLICATE) {
    const i64 last = at == length - 1 ? at + window.right : at;
#pragma unroll 1
    for (i64 position = at == 0 ? -window.left : at; position <= last; position++) visit(position);
  } else {
    const i64 before = BOUNDARY == Boundary::REFLECT ? -at : at - length;
    const i64 after = BOUNDARY == Boundary::REFLECT ? 2 * (length - 1) - at : at + length;
#pragma unroll 1
    for (int i = 0; i < 3; i++) {
      const bool is_padding =
          i == 1 ? before < 0 && before >= -window.left : after >= length && after < length + window.right;
      if (i == 0 || is_padding) visit(i == 0 ? at : i == 1 ? before : after);
    }
  }
}

// The taps that lie on a position: the first, with its output, and how many there are.
struct Joins {
  i64 tap, output, count;
};

HT_INLINE i64 quotient(i64 number, i64 divisor) {
  if (divisor > 1) pop(number, divisor);
  return number;
}

HT_INLINE Joins joins_of(const Sliding& window, i64 position, i64 outputs) {
  // Tap k joins it with output (reach - k * dilation) / stride, where that is whole. The first taps may be past the
  // last.
  const i64 reach = position + window.left, past = max(reach - (outputs - 1) * window.stride, 0ll);
  i64 tap = quotient(past + window.dilation - 1, window.dilation);
  const i64 end = min(quotient(reach, window.dilation) + 1, window.taps);
#pragma unroll 1
  while (tap < end) {
    const i64 rest = reach - tap * window.dilation, output = quotient(rest, window.stride);
    const i64 over = rest - output * window.stride;
    if (!over) return {tap, output, quotient(end - 1 - tap, window.taps_apart) + 1};
    tap += window.dilation == 1 ? over : 1;
  }
  return {};
}

// What y carries back to a sample, along AXIS and the axes after it.
template <typename C, Boundary BOUNDARY, int AXIS = 2>
HT_INLINE void add_carried(typename C::Sum& sum, const General& g, const Element& sample, const typename C::Element* y,
                           const typename C::Weight* w) {
  if constexpr (AXIS == 5) {
    sum += widen(*y) * typename C::Sum(widen(*w));
  } else {
    const Sliding& window = g.windows[AXIS - 2];
    for_each_repeat<BOUNDARY>(window, sample.at[AXIS], g.x.extents[AXIS], [&](i64 position) {
      const Joins joins = joins_of(window, position, g.y.extents[AXIS]);
      const auto* own_y = y + joins.output * g.y.steps[AXIS];
      const auto* own_w = w + joins.tap * g.weight.steps[AXIS];
      constexpr int AT_ONCE = AXIS == 4 ? 4 : 1;
#pragma unroll AT_ONCE
      for (i64 i = 0; i < joins.count; i++) {
        add_carried<C, BOUNDARY, AXIS + 1>(sum, g, sample, own_y, own_w);
        own_y -= window.outputs_apart * g.y.steps[AXIS], own_w += window.taps_apart * g.weight.steps[AXIS];
      }
    });
  }
}

template <typename C, Boundary BOUNDARY>
__global__ void general_transpose(const typename C::Element* __restrict__ y, const typename C::Weight* __restrict__ w,
                                  const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ x,
                                  const __grid_constant__ General g) {
  const i64 filters = g.weight.extents[0] * g.weight.extents[1];
  const i64 fan_in = filters / g.x.extents[1], fan_out = filters / g.y.extents[1];
  for_each_element(g, [&](const Element& sample) {
    typename C::Sum sum = bias ? widen(bias[sample.at[1] * g.bias_step]) : 0;
    for (i64 filter = sample.at[1] * fan_in; filter < (sample.at[1] + 1) * fan_in; filter++) {
      i64 channel = filter;
      pop(channel, fan_out);
      add_carried<C, BOUNDARY>(sum, g, sample, y + sample.at[0] * g.y.steps[0] + channel * g.y.steps[1],
                               w + filter_offset(g, filter));
    }
    x[sample.offset_in(g.x)] = narrow<typename C::Element>(sum);
  });
}

// A warp sums one tap of one filter, or its bias, over every `parts`-th run of 32 outputs.
template <typename C, Boundary BOUNDARY>
__global__ void general_gradient(const typename C::Element* __restrict__ x, const typename C::Element* __restrict__ y,
                                 char* __restrict__ scratch, const __grid_constant__ Geometry flat,
                                 const __grid_constant__ Backward b, const __grid_constant__ General g) {
  using Sum = typename C::Sum;
  i64 part = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / WARP;
  const i64 tap = pop(part, flat.taps + 1), filter = pop(part, flat.channels);
  if (part >= b.parts) return;
  i64 taps[5], rest = tap;
#pragma unroll
  for (int axis = 4; axis >= 2; axis--) taps[axis] = pop(rest, g.windows[axis - 2].taps);
  x += filter / flat.multiplier * g.x.steps[1], y += filter * g.y.steps[1];

  Sum sum = 0;
  for (i64 index = part * WARP + threadIdx.x % WARP; index < flat.batch * flat.out_length; index += b.parts * WARP) {
    const Element output(g, index);
    i64 offset = output.at[0] * g.x.steps[0];
    bool is_inside = true;
#pragma unroll
    for (int axis = 2; axis < 5; axis++) {
      const i64 at = position_met<BOUNDARY>(g, axis, output.at[axis], taps[axis]);
      is_inside &= at >= 0, offset += at * g.x.steps[axis];
    }
    const Sum sample = tap == flat.taps ? 1 : is_inside ? widen(x[offset]) : 0;
    sum += sample * widen(y[output.offset_in(g.y)]);
  }
  sum = warp_sum(sum);
  if (threadIdx.x % WARP == 0) partial_sum<Sum>(scratch, flat, b, part, tap, filter) = sum;
}

}  // namespace halotile
