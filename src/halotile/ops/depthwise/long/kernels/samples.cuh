// Between real rows and the points of a complex transform of half their length.
//
// Take 2 M real samples as a polynomial modulo z^(2 M) + 1. Its remainder modulo z^M + i loses nothing: the second
// half becomes the imaginary parts. Turning point n by n / (4 M) of a turn then makes a product of such remainders a
// cyclic convolution. So every row has a transform of its own, and never takes on another's errors. What wraps round
// changes its sign, and no output that is kept holds any of it.
//
// A thread's samples are `own + k * APART`, where APART is M / 16: the first 16 are real parts, and the next 16 are
// imaginary. With HALVES of 1, only the first half can hold anything. A STEP of 1 or -1 promises that stride.
#pragma once
#include "ops/common/activations.cuh"
#include "ops/depthwise/long/kernels/job.cuh"
#include "ops/signal/kernels/fft.cuh"

namespace halotile {

// The turn of a thread's point k, given that of its first.
template <typename R>
HT_INLINE Complex<R> twist(Complex<R> first, int k) {
  // Of k / 64 of a turn.
  constexpr R COSINES[] = {
      1.00000000000000000000, 0.99518472667219688624, 0.98078528040323044913, 0.95694033573220886494,
      0.92387953251128675613, 0.88192126434835502971, 0.83146961230254523708, 0.77301045336273696081,
      0.70710678118654752440, 0.63439328416364549822, 0.55557023301960222474, 0.47139673682599764856,
      0.38268343236508977173, 0.29028467725446236764, 0.19509032201612826785, 0.09801714032956060199};
  return k ? first * Complex<R>{COSINES[k], -COSINES[POINTS - k]} : first;
}

// One thread's samples of a segment.
template <int APART, int STEP>
struct Comb {
  const Segment segment;
  const int own;
  const unsigned present = before(segment.to) & ~before(segment.from);

  template <typename R>
  HT_INLINE Complex<R> first_twist() const {
    return small_rotation(own * (R(1) / (4 * POINTS * APART)));
  }

  // Calls visit(element, k) for those of COUNT samples from `first` on that are present.
  template <int COUNT, typename T, typename Visit>
  HT_INLINE void each(T* array, const Steps& steps, int first, Visit visit) const {
    const i64 step = STEP ? STEP : steps.position;
    T* element = settled(array + steps.to(segment.row) + (segment.start + own + first * APART) * step);
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
      if (present >> (first + k) & 1) visit(*element, k);
      element = STEP ? element + STEP * APART : settled(element + step * APART);
    }
  }

  // Zeros for the others. Converting is left for later, so that no load waits for the one before.
  template <typename T, int COUNT>
  HT_INLINE void read(T (&values)[COUNT], const T* array, const Steps& steps, int first) const {
    if constexpr (is_given<T>) {
#pragma unroll
      for (int k = 0; k < COUNT; k++) values[k] = T{};
      each<COUNT>(array, steps, first, [&](const T& element, int k) { values[k] = element; });
    }
  }

 private:
  HT_INLINE unsigned before(int end) const {
    return __funnelshift_lc(~0u, 0, unsigned(max(end - own + APART - 1, 0)) / APART);
  }
};

template <typename Real, typename Element, typename GateElement, int STEP, int HALVES>
struct Source {
  using R = Real;
  using T = Element;
  using Gate = GateElement;
  const T* array;
  const Steps& steps;
  const Gate* gate;
  const Steps& gate_steps;

  // The gated sample is rounded, as it is for the direct kernels.
  static HT_INLINE R value(T sample, Gate factor) {
    if constexpr (is_given<Gate>) sample = convert<T>(convert<R>(sample) * convert<R>(factor));
    return convert<R>(sample);
  }

  // A NaN or infinity is read as 0, and raises the flag for nonfinite.cuh.
  template <int APART>
  HT_INLINE void load(Points<R>& v, const Segment& segment, int own, unsigned* flag) const {
    constexpr int COUNT = HALVES * POINTS;
    const Comb<APART, STEP> comb{segment, own};
    T samples[COUNT];
    Gate factors[COUNT];
    comb.read(samples, array, steps, 0);
    comb.read(factors, gate, gate_steps, 0);

    R values[COUNT], zero = 0;
#pragma unroll
    for (int k = 0; k < COUNT; k++) values[k] = value(samples[k], factors[k]), zero = fma(values[k], R(0), zero);
    if (zero != 0) {
      atomicOr(flag, 1u);
#pragma unroll
      for (int k = 0; k < COUNT; k++) values[k] = isfinite(values[k]) ? values[k] : 0;
    }

    const Complex<R> first = comb.template first_twist<R>();
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      if constexpr (HALVES == 1) v[k] = twist(first, k) * values[k];
      if constexpr (HALVES == 2) v[k] = twist(first, k) * Complex<R>{values[k], -values[k + POINTS]};
    }
  }
};

// out = gate * activation(sum + bias) + residual
template <typename Element, typename BiasElement, typename GateElement, typename ResidualElement, typename Activation,
          int STEP, int HALVES>
struct Sink {
  using T = Element;
  using Bias = BiasElement;
  using Gate = GateElement;
  using Residual = ResidualElement;
  const Bias* bias;
  const Gate* gate;
  const Residual* residual;
  T* out;

  // Takes what the inverse transforms leave, which is M times too large.
  template <int APART, typename R>
  HT_INLINE void store(Points<R>& v, const Job& job, OutputTile tile, int own) const {
    // So many gates and residuals fit in the registers that are free.
    constexpr int TOGETHER = POINTS / HALVES / (is_given<Gate> && is_given<Residual> ? 2 : 1);
    const Comb<APART, STEP> comb{job.of_out(tile), own};
    R offset = 0;
    if constexpr (is_given<Bias>) offset = convert<R>(bias[job.bias.to(comb.segment.row)]);
    const Complex<R> first_twist = comb.template first_twist<R>() * (R(1) / (POINTS * APART));
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = conjugate(v[k]) * twist(first_twist, k);

#pragma unroll
    for (int first = 0; first < HALVES * POINTS; first += TOGETHER) {
      Gate factors[TOGETHER];
      Residual terms[TOGETHER];
      T results[TOGETHER];
      comb.read(factors, gate, job.out_gate, first);
      comb.read(terms, residual, job.residual, first);
#pragma unroll
      for (int k = 0; k < TOGETHER; k++) {
        R value = part_of<R>(v[(first + k) % POINTS], first / POINTS);
        value = Activation::apply(is_given<Bias> ? value + offset : value);
        if constexpr (is_given<Gate>) value *= convert<R>(factors[k]);
        if constexpr (is_given<Residual>) value += convert<R>(terms[k]);
        results[k] = convert<T>(value);
      }
      comb.template each<TOGETHER>(out, job.out, first, [&](T& element, int k) { element = results[k]; });
    }
  }
};

#define HT_SOURCE(S, name) const typename S::T *name, const typename S::Gate *name##_gate
#define HT_SINK(S)                                                                                      \
  const typename S::Bias *bias, const typename S::Gate *out_gate, const typename S::Residual *residual, \
      typename S::T *out

}  // namespace halotile
