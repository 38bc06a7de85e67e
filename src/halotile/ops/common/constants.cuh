// Brings values that the host has worked out, such as a Gaussian's taps, to device memory inside a launch's arguments.
#include "ops/common/numeric.cuh"

namespace halotile {

template <int WORDS>
struct Constants {
  unsigned count, words[WORDS];
};

template <int WORDS>
__global__ void write_constants(unsigned* target, const __grid_constant__ Constants<WORDS> constants) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < constants.count) target[i] = constants.words[i];
}

}  // namespace halotile
