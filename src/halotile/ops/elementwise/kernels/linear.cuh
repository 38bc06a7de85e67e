// Operands that agree on their fastest axis. A thread takes U runs of V elements, all loaded before the first use.
// No pointer is restricted, since the result may be one of the inputs.
#include "ops/elementwise/kernels/operands.cuh"

namespace halotile {

template <typename O> using OneByOne = Operand<typename O::T, O::NUMBER, O::ACCESS == SCALAR ? SCALAR : EACH, O::IS_RESULT>;

template <typename F, typename Index, int RANK, int V, int U, int THREADS, typename Y, typename... X>
__global__ void __launch_bounds__(THREADS)
    linear(typename Y::T* y, const typename X::T*... x, const __grid_constant__ Axes<Index, RANK, sizeof...(X) + 1> axes,
           const Scalars<sizeof...(X) + 1> scalars) {
  constexpr int BLOCK = THREADS * U * V;
  const Index start = Index(blockIdx.x) * BLOCK, first = start + threadIdx.x * V;
  if (start + BLOCK <= axes.count) {
    AllHeld<V, U, X...> held;
#pragma unroll
    for (int u = 0; u < U; u++) ((held.template of<X>(u) = load<X, V>(x, axes, first + u * THREADS * V, scalars)), ...);
#pragma unroll
    for (int u = 0; u < U; u++) {
      store<Y, V>(y, axes, first + u * THREADS * V, held.template apply<F, typename Y::T>(u));
      (store_if_result<X, V>(x, axes, first + u * THREADS * V, held.template of<X>(u)), ...);
    }
    return;
  }
#pragma unroll 4
  for (Index i = start + threadIdx.x; i < axes.count; i += THREADS) {
    AllHeld<1, 1, X...> held;
    ((held.template of<X>(0) = load<OneByOne<X>, 1>(x, axes, i, scalars)), ...);
    store<OneByOne<Y>, 1>(y, axes, i, held.template apply<F, typename Y::T>(0));
    (store_if_result<OneByOne<X>, 1>(x, axes, i, held.template of<X>(0)), ...);
  }
}

}  // namespace halotile
