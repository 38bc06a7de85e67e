// A block's sum of products of spectra, each of 2^BITS points.
#pragma once
#include "ops/signal/kernels/fft.cuh"

namespace halotile {

template <int BITS>
constexpr int THREADS_FOR = (1 << BITS) / POINTS;

// Points in memory lie as the block holds them, whether they are samples or frequencies.
template <int BITS, typename R>
HT_INLINE void read_points(Points<R>& v, const Complex<R>* points) {
#pragma unroll
  for (int k = 0; k < POINTS; k++) v[k] = (points + threadIdx.x)[k * THREADS_FOR<BITS>];
}

template <int BITS, typename R>
HT_INLINE void write_points(const Points<R>& v, Complex<R>* points) {
#pragma unroll
  for (int k = 0; k < POINTS; k++) (points + threadIdx.x)[k * THREADS_FOR<BITS>] = v[k];
}

// Leaves in v the inverse transform of the sum of products `from` to `to`, in that order. Without MANY there is one.
//
// `factors` has is_empty(product), load_a(v, product), and either load_b(v, product) or, if the spectra of b are
// STORED, spectrum(product). The sum is kept in shared memory, after the transform's own.
template <int BITS, bool STORED, bool MANY, typename R, typename Factors>
HT_INLINE void sum_products(Points<R>& v, const Factors& factors, unsigned from, unsigned to, char* shared) {
  const Tile<R> tile{shared, BITS, 0};
  const auto multiply = [&](unsigned product) {
    Points<R> b;
    if constexpr (!STORED) factors.load_b(b, product);
    factors.load_a(v, product);
    if constexpr (MANY) __syncthreads();  // Others may still be reading the last transform's points.
    tile.forward(v);
    if constexpr (STORED) {
      read_points<BITS>(b, factors.spectrum(product));
    } else {
      __syncthreads();
      tile.forward(b);
    }
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = v[k] * b[k];
  };

  if constexpr (MANY) {
    auto* const sums = reinterpret_cast<Complex<R>*>(shared + (1 << BITS) * 17 / 2);
    const Points<R> zeros = {};
    write_points<BITS>(zeros, sums);
#pragma unroll 1
    for (unsigned product = from; product < to; product++) {
      if (factors.is_empty(product)) continue;
      multiply(product);
#pragma unroll
      for (int k = 0; k < POINTS; k++) (sums + threadIdx.x)[k * THREADS_FOR<BITS>] += v[k];
    }
    read_points<BITS>(v, sums);
  } else {
    multiply(0);
  }
  tile.inverse(v);
}

}  // namespace halotile
