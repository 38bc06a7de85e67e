// The largest magnitudes of two integer inputs, which decide whether an FFT is exact. See is_ruled_out.
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

template <typename C> __global__ void clear_range(HT_CORRELATION_PARAMETERS) {
  if (threadIdx.x < 2) reinterpret_cast<unsigned long long*>(scratch)[threadIdx.x] = 0;
}

template <typename C> __global__ void measure_range(HT_CORRELATION_PARAMETERS) {
  double largest[2] = {};
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < g.rows * g.length; i += i64(gridDim.x) * blockDim.x) {
    i64 index = i;
    const i64 n = pop(index, g.length);
    const Row<C> row(x, h, y, g, index);
    largest[0] = fmax(largest[0], fabs(row.x.at(n))), largest[1] = fmax(largest[1], fabs(row.h.padded(n)));
  }
  for (int operand = 0; operand < 2; operand++) {
    const double of_warp = warp_max(largest[operand]);
    if (threadIdx.x % WARP == 0) atomicMax(reinterpret_cast<unsigned long long*>(scratch) + operand, __double2ull_ru(of_warp));
  }
}

}  // namespace halotile
