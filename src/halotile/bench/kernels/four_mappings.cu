// Adds two SIDE^4 arrays by four mappings onto the grid, and compares each result. For timing the checker.
#include <cstdio>
#include <vector>

constexpr int COUNT = SIDE * SIDE * SIDE * SIDE;

__global__ void flat(const int* a, const int* b, int* c, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n * n * n * n; i += gridDim.x * blockDim.x) c[i] = a[i] + b[i];
}

__global__ void plane(const int* a, const int* b, int* c, int n) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (column >= n || row >= n) return;
  for (int cube = 0; cube < n; cube++) {
    for (int sheet = 0; sheet < n; sheet++) {
      const int i = ((cube * n + sheet) * n + row) * n + column;
      c[i] = a[i] + b[i];
    }
  }
}

__global__ void volume(const int* a, const int* b, int* c, int n) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  const int sheet = blockIdx.z * blockDim.z + threadIdx.z;
  if (column >= n || row >= n || sheet >= n) return;
  for (int cube = 0; cube < n; cube++) {
    const int i = ((cube * n + sheet) * n + row) * n + column;
    c[i] = a[i] + b[i];
  }
}

__global__ void folded(const int* a, const int* b, int* c, int n) {
  const int both = blockIdx.x * blockDim.x + threadIdx.x, cube = both / n, column = both % n;
  const int row = blockIdx.y * blockDim.y + threadIdx.y, sheet = blockIdx.z * blockDim.z + threadIdx.z;
  if (cube >= n || row >= n || sheet >= n) return;
  const int i = ((cube * n + sheet) * n + row) * n + column;
  c[i] = a[i] + b[i];
}

int main() {
  const size_t bytes = COUNT * sizeof(int);
  std::vector<int> values(COUNT), sums(COUNT);
  for (int i = 0; i < COUNT; i++) values[i] = i + 1;
  int *a, *b, *c;
  cudaMalloc(&a, bytes), cudaMalloc(&b, bytes), cudaMalloc(&c, bytes);
  cudaMemcpy(a, values.data(), bytes, cudaMemcpyHostToDevice);
  cudaMemcpy(b, values.data(), bytes, cudaMemcpyHostToDevice);
  const int blocks = (SIDE + 7) / 8;
  for (int mapping = 0; mapping < 4; mapping++) {
    cudaMemset(c, 0, bytes);
    if (mapping == 0) flat<<<80, 1024>>>(a, b, c, SIDE);
    if (mapping == 1) plane<<<dim3(blocks, blocks), dim3(8, 8)>>>(a, b, c, SIDE);
    if (mapping == 2) volume<<<dim3(blocks, blocks, blocks), dim3(8, 8, 8)>>>(a, b, c, SIDE);
    if (mapping == 3) folded<<<dim3(blocks * SIDE, blocks, blocks), dim3(8, 8, 8)>>>(a, b, c, SIDE);
    cudaMemcpy(sums.data(), c, bytes, cudaMemcpyDeviceToHost);
    for (int i = 0; i < COUNT; i++) {
      if (sums[i] != 2 * values[i]) return 1;
    }
  }
  puts("OK");
}
