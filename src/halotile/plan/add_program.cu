// Adds two arrays of $SHAPE floats by the $MAPPING mapping, and checks every element.
#include <cstdio>
#include <vector>

$KERNEL

int main() {
  const size_t count = $COUNT, bytes = count * sizeof(float);
  std::vector<float> values(count), sums(count);
  for (size_t i = 0; i < count; i++) values[i] = i % 1000003;

  float *a = nullptr, *b = nullptr, *c = nullptr;
  if (!cudaMalloc(&a, bytes) && !cudaMalloc(&b, bytes) && !cudaMalloc(&c, bytes)) {
    cudaMemcpy(a, values.data(), bytes, cudaMemcpyHostToDevice);
    cudaMemcpy(b, values.data(), bytes, cudaMemcpyHostToDevice);
    add<<<dim3$GRID, dim3$BLOCK>>>(a, b, c);
    cudaMemcpy(sums.data(), c, bytes, cudaMemcpyDeviceToHost);
  }
  cudaFree(a), cudaFree(b), cudaFree(c);
  if (const cudaError_t error = cudaGetLastError()) return printf("CUDA failed: %s\n", cudaGetErrorString(error)), 1;

  for (size_t i = 0; i < count; i++) {
    if (sums[i] != 2 * values[i]) return printf("Element %zu is wrong\n", i), 1;
  }
  puts("OK");
}
