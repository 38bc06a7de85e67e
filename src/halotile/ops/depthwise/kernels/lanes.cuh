// What one thread of the serving kernels holds: V neighbouring channels of the tokens, the filters and a state.
// With V = 1 the arrays may have any strides.
#pragma once
#include "ops/common/run.cuh"
#include "ops/common/complex.cuh"
#include "ops/depthwise/kernels/conv.cuh"
#include "ops/depthwise/kernels/gates.cuh"

namespace halotile::serving {

struct Steps {
  i64 batch, channel, step;

  template <bool CHANNELS_ADJACENT = false>
  HT_INLINE i64 offset(i64 row, i64 own_channel) const {
    return row * batch + own_channel * (CHANNELS_ADJACENT ? 1 : channel);
  }
};

struct GateSteps {
  Steps input_gate, output_gate, residual;
};

// The element types of the gates and the residual: void for one that is absent.
template <typename Input_, typename Output_, typename Residual_>
struct GateTypes {
  using Input = Input_;
  using Output = Output_;
  using Residual = Residual_;
};

// With a 32-bit n, the bytes of a step must fit in 32 bits too.
template <typename T, typename Position>
HT_INLINE T* nth(T* first, Position n, i64 step) {
  return sizeof(Position) == 4 ? advance(first, n, step * sizeof(T)) : first + n * step;
}

// One array's tokens, for V channels of one row.
template <typename T, int V, typename Position>
struct Stream {
  static constexpr bool EXISTS = true;
  using Token = Pack<T, V>;
  const T* first;
  i64 step;

  HT_INLINE Stream(const T* array, const Steps& steps, i64 row, i64 channel)
      : first(array + steps.offset<(V > 1)>(row, channel)), step(steps.step) {}

  HT_INLINE const T* address(Position at) const { return nth(first, at, step); }

  HT_INLINE Token load(Position at) const { return Token::load(address(at)); }
};

template <int V, typename Position>
struct Stream<void, V, Position> {
  static constexpr bool EXISTS = false;
  struct Token {};

  HT_INLINE Stream(const void*, const Steps&, i64, i64) {}
  HT_INLINE Token load(Position) const { return {}; }
};

// x and y with their gates. Loading is apart from arithmetic, so that a thread can have all its loads in flight.
template <typename C, typename G, int V, typename Position = i64>
struct Lane {
  using Element = typename C::Element;
  using Sum = typename C::Sum;
  using Channels = Pack<Element, V>;
  using InputGate = Stream<typename G::Input, V, Position>;
  using OutputGate = Stream<typename G::Output, V, Position>;
  using Residual = Stream<typename G::Residual, V, Position>;

  struct Input {
    Channels x;
    typename InputGate::Token gate;

    // Rounded to the type of x, so that it is the same whether it comes from here or from a state.
    HT_INLINE Channels gated() const {
      if constexpr (is_same<typename G::Input, Element>) {
        return gated_samples(x, gate);
      } else if constexpr (InputGate::EXISTS) {
        Sum products[V];
#pragma unroll
        for (int v = 0; v < V; v++) products[v] = x[v] * Sum(gate[v]);
        return Channels::rounded(products);
      } else {
        return x;
      }
    }
  };

  struct Closing {
    typename OutputGate::Token gate;
    typename Residual::Token residual;
  };

  Stream<Element, V, Position> x, y;
  InputGate input_gate;
  OutputGate output_gate;
  Residual residual;

  HT_INLINE Input input(Position at) const { return {x.load(at), input_gate.load(at)}; }

  HT_INLINE Closing closing(Position at) const { return {output_gate.load(at), residual.load(at)}; }

  // `results` have been through the activation.
  HT_INLINE void store(Position at, Sum (&results)[V], const Closing& closing, bool is_wanted = true) const {
#pragma unroll
    for (int v = 0; v < V; v++) {
      if constexpr (OutputGate::EXISTS) results[v] *= Sum(closing.gate[v]);
      if constexpr (Residual::EXISTS) results[v] += Sum(closing.residual[v]);
    }
    Channels::rounded(results).store_global_if(is_wanted, const_cast<Element*>(y.address(at)));
  }

  // For tokens that are not convolved.
  HT_INLINE void store_nothing(Position first, Position count = 1) const {
    for (Position n = 0; n < count; n++) {
      Sum zeros[V] = {};
      store(first + n, zeros, closing(first + n));
    }
  }
};

// The arrays that go token by token.
template <typename C, typename G>
struct Tokens {
  const typename C::Element* x;
  const typename G::Input* input_gate;
  const typename G::Output* output_gate;
  const typename G::Residual* residual;
  typename C::Element* y;
  const Geometry& g;
  const GateSteps& steps;

  template <int V, typename Position = i64>
  HT_INLINE Lane<C, G, V, Position> lane(i64 row, i64 channel) const {
    return {{x, {g.x_batch, g.x_channel, g.x_step}, row, channel},
            {y, {g.y_batch, g.y_channel, g.y_step}, row, channel},
            {input_gate, steps.input_gate, row, channel},
            {output_gate, steps.output_gate, row, channel},
            {residual, steps.residual, row, channel}};
  }
};

// PACKED says that w and the bias are aligned and have no gaps.
template <typename C, int K, int V, bool PACKED>
struct Filters {
  using Sum = typename C::Sum;
  Pack<typename C::Weight, V * K> taps;
  Pack<typename C::Bias, V> biases;

  HT_INLINE void load(const typename C::Weight* w, const typename C::Bias* bias, const Geometry& g, i64 channel) {
    taps = {}, biases = {};
    if constexpr (PACKED) {
      taps = taps.load(w + channel * K);
      if (bias) biases = biases.load(bias + channel);
    } else {
#pragma unroll
      for (int i = 0; i < V * K; i++)
        taps.take(i, Pack<typename C::Weight, 1>::load(w + (channel + i / K) * g.w_channel + i % K * g.w_tap), 0);
#pragma unroll
      for (int v = 0; v < V; v++) {
        if (bias) biases.take(v, Pack<typename C::Bias, 1>::load(bias + (channel + v) * g.bias_channel), 0);
      }
    }
  }

  // One token's results. `sample(k, v)` is what tap k meets.
  template <typename Sample>
  HT_INLINE void apply(Sum (&results)[V], Sample sample) const {
#pragma unroll
    for (int v = 0; v < V; v++) {
      Sum sum = biases[v];
#pragma unroll
      for (int k = 0; k < K; k++) sum += Sum(sample(k, v)) * Sum(taps[v * K + k]);
      results[v] = C::activate(sum);
    }
  }
};

// How states lie in memory. The first two are aligned, and allow wide accesses.
enum class Order { CHANNELS_ADJACENT, NO_GAPS, ANY, ABSENT };

// N consecutive entries of a state, for V channels.
template <typename T, int V, int N, Order ORDER>
struct Entries {
  static constexpr int WIDTH = ORDER == Order::CHANNELS_ADJACENT ? V : ORDER == Order::NO_GAPS ? V * N : 1;
  using Access = Run<T, WIDTH>;
  Access held[V * N / WIDTH] = {};

  HT_INLINE T& operator()(int entry, int v) {
    const int index = ORDER == Order::NO_GAPS ? v * N + entry : entry * V + v;
    return held[index / WIDTH].at[index % WIDTH];
  }

  HT_INLINE void load(const T* states, const Steps& steps, i64 slot, i64 channel) {
    const T* const first = states + steps.offset < ORDER == Order::CHANNELS_ADJACENT && (V > 1) > (slot, channel);
#pragma unroll
    for (int i = 0; i < V * N / WIDTH; i++) held[i] = *reinterpret_cast<const Access*>(first + offset(i, steps));
  }

  HT_INLINE void clear_unless(bool is_wanted) {
#pragma unroll
    for (int i = 0; i < V * N; i++) (*this)(i / V, i % V) = is_wanted ? (*this)(i / V, i % V) : T{};
  }

  HT_INLINE void store(T* states, const Steps& steps, i64 slot, i64 channel) const {
    T* const first = states + steps.offset < ORDER == Order::CHANNELS_ADJACENT && (V > 1) > (slot, channel);
#pragma unroll
    for (int i = 0; i < V * N / WIDTH; i++) *reinterpret_cast<Access*>(first + offset(i, steps)) = held[i];
  }

  // The last `count` entries of another state become the first of this one. It takes an entry at a time, since an
  // index that is only known at run time would move the entries to local memory.
  template <typename Other>
  HT_INLINE void keep_last(Other other, int count) {
#pragma unroll 1
    for (int dropped = count; dropped < N; dropped++) {
#pragma unroll
      for (int i = 0; i < (N - 1) * V; i++) other(i / V, i % V) = other(i / V + 1, i % V);
    }
#pragma unroll
    for (int i = 0; i < N * V; i++) {
      if (i / V < count) (*this)(i / V, i % V) = convert<T>(other(i / V, i % V));
    }
  }

 private:
  static HT_INLINE i64 offset(int access, const Steps& steps) {
    return access * WIDTH / V * steps.step + access * WIDTH % V * steps.channel;
  }
};

}  // namespace halotile::serving
