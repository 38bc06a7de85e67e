// What real programs do, and the checker must not mistake.
#include "ordering.cuh"

static __global__ void keep_odd(int* list, int* count) {
  if (threadIdx.x % 2) list[atomicAdd(count, 1)] = threadIdx.x;
}

static __global__ void mark(int* marks, int* count) { marks[threadIdx.x] = 1, atomicAdd(count, 1); }

void counted_lists() {
  int *list, *marks, *count, host[N];
  cudaMalloc(&list, BYTES), cudaMalloc(&marks, BYTES), cudaMalloc(&count, 4);
  cudaMemset(count, 0, 4);
  keep_odd<<<1, N>>>(list, count);
  cudaMemcpy(host, list, BYTES, DOWN);  // warning unwritten-output spare room
  cudaMemset(count, 0, 4);
  mark<<<1, N / 2>>>(marks, count);
  cudaMemcpy(host, marks, BYTES, DOWN);  // error unwritten-output
}

int main() { counted_lists(); }
