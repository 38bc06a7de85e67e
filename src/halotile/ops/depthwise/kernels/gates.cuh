// Gates round a convolution: y = output * activation(convolve(input * x) + bias) + residual.
//
// The gated input is rounded to the type of x. So tensor cores can take it, and a state that holds it changes no
// result. The output gate and the residual meet the sum before it is rounded.
//
// Each forward and backward kernel is a function that takes Gates, and two entry points: one passes NoGates, for
// which all of this compiles to nothing.
#pragma once
#include "ops/common/pack.cuh"

namespace halotile {

struct Layout {
  i64 batch, channel, step;  // Strides, in elements.
  i64 low, high;             // Every element has an offset in [low, high).

  HT_INLINE i64 offset(i64 b, i64 c, i64 at) const { return b * batch + c * channel + at * step; }
};

// In a backward kernel, `residual` is added to dx, and `second` is the output gate's gradient. The input gate's is laid
// out as dx is.
struct GateLayouts {
  Layout input, output, residual, second;
};

// For a backward pass, a band kernel can write a second result from the same sums. The residual is then not added, but
// is its factor: of the activated sum, or of the output gate taken back through the activation.
enum class Second { NONE, PRODUCT, TAKEN_BACK };

#define HT_GATE_POINTERS                                                                                   \
  const typename C::Element* __restrict__ input_gate, const typename C::Element* __restrict__ output_gate, \
      const typename C::Element* __restrict__ residual

template <typename T>
HT_INLINE sum_t<T> gated_sample(sum_t<T> sample, sum_t<T> gate) {
  return widen(narrow<T>(sample * gate));
}

template <typename T, int N>
HT_INLINE Pack<T, N> gated_samples(Pack<T, N> samples, const Pack<T, N>& gates) {
  if constexpr (sizeof(T) == 2) {
    using Pair = select_t<is_same<T, __half>, __half2, __nv_bfloat162>;
#pragma unroll
    for (int i = 0; i < Pack<T, N>::WORDS; i++) {
      const Pair product =
          __hmul2_rn(reinterpret_cast<const Pair&>(samples.word[i]), reinterpret_cast<const Pair&>(gates.word[i]));
      samples.word[i] = reinterpret_cast<const unsigned&>(product);
    }
    return samples;
  } else {
    T products[N];
#pragma unroll
    for (int i = 0; i < N; i++) products[i] = samples[i] * gates[i];
    return Pack<T, N>::rounded(products);
  }
}

// The gates of one row, for code that takes an element at a time.
template <typename G>
struct GatedRow {
  using Sum = typename G::Sum;
  G gates;
  i64 batch, x_channel, channel;

  HT_INLINE Sum input(Sum sample, i64 at) const {
    if constexpr (G::HAS_INPUT) {
      const Sum gate = widen(gates.input[gates.layouts->input.offset(batch, x_channel, at)]);
      sample = gated_sample<typename G::Element>(sample, gate);
    }
    return sample;
  }

  HT_INLINE Sum output_gate(i64 at) const {
    return widen(gates.output[gates.layouts->output.offset(batch, channel, at)]);
  }
  HT_INLINE Sum residual(i64 at) const {
    return widen(gates.residual[gates.layouts->residual.offset(batch, channel, at)]);
  }

  HT_INLINE Sum output(Sum value, i64 at) const {
    Sum gate[1], term[1];
    if constexpr (G::HAS_OUTPUT) gate[0] = output_gate(at);
    if constexpr (G::HAS_RESIDUAL) term[0] = residual(at);
    return G::finish(value, gate, term, 0);
  }
};

template <typename T, bool HAS_INPUT_, bool HAS_OUTPUT_, bool HAS_RESIDUAL_, Second SECOND = Second::NONE>
struct Gates {
  using Element = T;
  using Sum = sum_t<T>;
  static constexpr bool HAS_INPUT = HAS_INPUT_, HAS_OUTPUT = HAS_OUTPUT_, HAS_RESIDUAL = HAS_RESIDUAL_;
  static constexpr bool HAS_SECOND = SECOND != Second::NONE;

  const T *input, *output, *residual;
  const GateLayouts* layouts;
  T* second;

  // Element i of the output gate and of the residual go with the value. One that is absent is not looked at.
  template <typename Run>
  static HT_INLINE Sum finish(Sum value, const Run& gate, const Run& term, int i) {
    if constexpr (HAS_OUTPUT) value *= gate[i];
    if constexpr (HAS_RESIDUAL && !HAS_SECOND) value += term[i];
    return value;
  }

  template <typename C>
  static HT_INLINE Sum second_result(Sum sum, Sum gate, Sum factor) {
    return factor * (SECOND == Second::PRODUCT ? C::activate(sum) : gate * C::slope(sum));
  }

  HT_INLINE GatedRow<Gates> row(i64 batch, i64 x_channel, i64 channel) const {
    return {*this, batch, x_channel, channel};
  }
};

template <typename C>
using NoGates = Gates<typename C::Element, false, false, false>;

// V channels of an array with channels last, at positions that are evenly spaced. V = 1 takes any strides.
template <typename T, int V>
struct Column {
  T* first;
  int step_bytes;

  Column() = default;
  HT_INLINE Column(T* array, const Layout& layout, i64 batch, i64 channel, i64 position, i64 spacing = 1)
      : first(array + layout.offset(batch, V == 1 ? channel : 0, position) + (V == 1 ? 0 : channel)),
        step_bytes(spacing * layout.step * sizeof(T)) {}

  HT_INLINE T* at(int i) const { return advance(first, i, step_bytes); }
};

// The pack at `source`, or zeros.
template <int V, typename T>
HT_INLINE Pack<T, V> load_if(bool is_wanted, const T* source) {
  return is_wanted ? Pack<T, V>::load(source) : Pack<T, V>{};
}

}  // namespace halotile
