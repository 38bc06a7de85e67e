// Rows whose padding nothing writes, and a kernel that computes on all of it. The argument says what comes next.
#include <cstdio>
#include <string>

constexpr int ROWS = 4, WIDTH = 6, PITCH = 8, ALL = ROWS * PITCH;

struct Pair {
  float kept, taken;
};

__global__ void fill(float* rows) { rows[blockIdx.x * PITCH + threadIdx.x] = 1; }
__global__ void scale(float* rows) { rows[threadIdx.x] *= 2; }  // The finding.
__global__ void pack(float* to, const float* rows, int pitch) {
  to[blockIdx.x * WIDTH + threadIdx.x] = rows[blockIdx.x * pitch + threadIdx.x] + 1;
}
__global__ void branch(const float* x) {
  if (*x > 0) printf("positive\n");
}
__global__ void address(float* to, const float* x) { to[int(*x) & 1] = 0; }
__global__ void print(const float* x) { printf("%f\n", *x); }
__global__ void add(float* to, const float* x) { atomicAdd(to, *x); }
__global__ void move(float* to, const float* x) { *to = *x; }
__global__ void pair(Pair* to, const float* x) { to->kept = 1, to->taken = *x; }
__global__ void hand_on(const float* x, float value) {
  if (x) hand_on<<<1, 1>>>(nullptr, *x);
}
__global__ void copy(float* to, const float* x) { cudaMemcpyAsync(to, x, 4, cudaMemcpyDeviceToDevice); }

int main(int, char** arguments) {
  const std::string next = arguments[1];
  float *rows, *packed, *managed, host[ALL];
  Pair* both;
  cudaMalloc(&rows, sizeof host), cudaMalloc(&packed, sizeof host), cudaMalloc(&both, sizeof(Pair));
  cudaMallocManaged(&managed, 4);
  fill<<<ROWS, WIDTH>>>(rows);
  scale<<<1, ALL>>>(rows);
  pack<<<ROWS, WIDTH>>>(packed, rows, next == "wrong_pitch" ? WIDTH : PITCH);
  const float* padding = rows + WIDTH;
  if (next == "branch") branch<<<1, 1>>>(padding);
  if (next == "address") address<<<1, 1>>>(packed, padding);
  if (next == "print") print<<<1, 1>>>(padding);
  if (next == "atomic") add<<<1, 1>>>(packed, padding);
  if (next == "managed") move<<<1, 1>>>(managed, padding);
  if (next == "child") hand_on<<<1, 1>>>(padding, 0);
  if (next == "device_copy") copy<<<1, 1>>>(packed, padding);
  if (next == "member") pair<<<1, 1>>>(both, padding), cudaMemcpy(host, both, sizeof(Pair), cudaMemcpyDeviceToHost);
  if (next == "download") cudaMemcpy(host, rows, sizeof host, cudaMemcpyDeviceToHost);
  cudaMemcpy(host, rows, WIDTH * sizeof(float), cudaMemcpyDeviceToHost);
  cudaMemcpy(host, packed, ROWS * WIDTH * sizeof(float), cudaMemcpyDeviceToHost);
  return next == "early_exit";
}
