// Operands that disagree on their fastest axis. The axes fall into three groups: `along`, which are the result's
// fastest; `across`, which are the staged inputs' fastest; and the rest. A block takes a square of the first two,
// and turns the staged inputs' in shared memory, so that every access to global memory is coalesced.
#include "ops/elementwise/kernels/operands.cuh"

namespace halotile {

template <typename Index, int ALONG, int ACROSS, int REST, int OPERANDS> struct Tiles {
  Axes<Index, ALONG, OPERANDS> along;
  Axes<Index, ACROSS, OPERANDS> across;
  Axes<Index, REST, OPERANDS> rest;
  // Blocks go a band across, then along, so that those that run together are neighbours in every operand.
  Divisor band, tiles_along, bands;
};

template <typename O, int V, int SIDE> struct Square {
  Lanes<typename O::T, V> runs[O::ACCESS == STAGED ? SIDE * SIDE / V : 1];

  // Each row's runs are permuted in its own way, which spreads a column over the banks.
  HT_INLINE Lanes<typename O::T, V>& run(int along, int across) { return runs[along * (SIDE / V) + (across / V ^ along / V)]; }
};

template <int V, int SIDE, typename... X> struct Squares : Square<X, V, SIDE>... {};

template <typename F, typename Index, int ALONG, int ACROSS, int REST, int V, int SIDE, int THREADS, typename Y, typename... X>
__global__ void __launch_bounds__(THREADS)
    tiled(typename Y::T* y, const typename X::T*... x, const __grid_constant__ Tiles<Index, ALONG, ACROSS, REST, sizeof...(X) + 1> g,
          const Scalars<sizeof...(X) + 1> scalars) {
  constexpr int ROWS = THREADS / (SIDE / V), PASSES = SIDE / ROWS;
  static_assert(THREADS % (SIDE / V) == 0 && SIDE % ROWS == 0, "whole passes");
  __shared__ Squares<V, SIDE, X...> squares;

  unsigned index = blockIdx.x;
  const unsigned in_band = g.band.pop(index), tile = g.tiles_along.pop(index), band = g.bands.pop(index);
  const Index along = Index(tile) * SIDE, across = Index(band * g.band.value + in_band) * SIDE;
  const int column = threadIdx.x % (SIDE / V) * V, row = threadIdx.x / (SIDE / V);
  const auto is_inside = [&](int a, int b) { return along + a < g.along.count && across + b < g.across.count; };
  AllHeld<V, PASSES, X...> held = {};

  // The offset of each pass's row. Where a warp lies in one row, its lanes share that work out: it saves the
  // registers for another block on each SM.
  const auto row_offsets = [&](const auto& axes, Index first, int operand) {
    constexpr bool SHARED_OUT = SIDE / V >= WARP && PASSES <= WARP;
    const Index own = SHARED_OUT ? axes.offset(first + row + threadIdx.x % PASSES * ROWS, operand) : 0;
    return [=, &axes](int pass) { return SHARED_OUT ? __shfl_sync(ALL_LANES, own, pass) : axes.offset(first + row + pass * ROWS, operand); };
  };
  const auto fetch = [&](auto operand, const auto* base) {
    using O = decltype(operand);
    base += g.rest.offset(index, O::NUMBER);
    const auto offset_of = [&] {
      if constexpr (O::ACCESS == STAGED) return row_offsets(g.along, along, O::NUMBER);
      else return row_offsets(g.across, across, O::NUMBER);
    }();
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int own = row + pass * ROWS;
      const auto* source = base + offset_of(pass);
      auto& run = held.template of<O>(pass);
      if constexpr (O::ACCESS == STAGED) {
        if (is_inside(own, column)) run = load<Operand<typename O::T, O::NUMBER, WIDE>, V>(source, g.across, across + column, scalars);
      } else {
        if (is_inside(column, own)) run = load<O, V>(source, g.along, along + column, scalars);
      }
    }
  };
  const auto turn = [&](auto operand, bool is_in) {
    using O = decltype(operand);
    if constexpr (O::ACCESS == STAGED) {
      Square<O, V, SIDE>& square = squares;
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) {
        const int own = row + pass * ROWS;
        if (is_in) square.run(own, column) = held.template of<O>(pass);
#pragma unroll
        for (int v = 0; v < V && !is_in; v++) held.template of<O>(pass).at[v] = square.run(column + v, own).at[own % V];
      }
    }
  };
  (fetch(X{}, x), ...);
  (turn(X{}, true), ...);
  __syncthreads();
  (turn(X{}, false), ...);

  y += g.rest.offset(index, Y::NUMBER);
  const auto offset_of = row_offsets(g.across, across, Y::NUMBER);
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) {
    auto* target = y + offset_of(pass);
    if (is_inside(column, row + pass * ROWS)) store<Y, V>(target, g.along, along + column, held.template apply<F, typename Y::T>(pass));
  }
}

}  // namespace halotile
