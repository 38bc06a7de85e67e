// Each kernel is slow in one way, and its twin, with FAST, computes the same without that cost.
// A line that is to be blamed ends in a comment with the kernel's name.
#define KERNEL         \
  template <bool FAST> \
  __global__ void

KERNEL columns(const float* x, float* y, int n) {
  const int a = blockIdx.x * 32 + threadIdx.x, b = blockIdx.y * 4 + threadIdx.y;
  const int i = FAST ? b * n + a : a * n + b;
  y[i] = 2 * x[i];  // columns
}

KERNEL runs(const float* x, float* y, int n) {
  for (int k = 0; k < 4; k++) {
    const int i = blockIdx.x * 4 * blockDim.x + (FAST ? k * blockDim.x + threadIdx.x : 4 * threadIdx.x + k);
    if (i < n) y[i] = 2 * x[i];  // runs
  }
}

KERNEL row_sums(const float* x, float* y, int n) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x, row = FAST ? thread / 32 : thread;
  float sum = 0;
  for (int k = FAST ? thread % 32 : 0; k < n; k += FAST ? 32 : 1) sum += x[row * n + k];  // row_sums
  for (int step = 16; FAST && step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (!FAST || thread % 32 == 0) y[row] = sum;
}

template <bool FAST, typename T = float>
__global__ void flip(const float* x, float* y, int n) {
  __shared__ T tile[32][32 + FAST * (sizeof(T) == 2 ? 2 : 1)];
  for (int row = threadIdx.y; row < 32; row += 4) tile[row][threadIdx.x] = x[row * n + threadIdx.x];
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += 4) y[row * n + threadIdx.x] = tile[threadIdx.x][row];  // flip
}

KERNEL flat_flip(const float* x, float* y, int n) {
  __shared__ float tile[32 * 33];
  for (int row = threadIdx.y; row < 32; row += 4)
    tile[threadIdx.x * (32 + FAST) + row] = x[row * n + threadIdx.x];  // flat_flip
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += 4) y[row * n + threadIdx.x] = tile[row * (32 + FAST) + threadIdx.x];
}

// The assembler makes one vector load of the twin's four.
KERNEL quads(const float* x, float* y, int n) {
  __shared__ float kept[512];
  for (int i = threadIdx.x; i < 512; i += blockDim.x) kept[i] = x[i];
  __syncthreads();
  const volatile float* apart = kept + 4 * threadIdx.x;
  const float* together = kept + 4 * threadIdx.x;
  float sum = 0;
  for (int k = 0; k < 4; k++) sum += FAST ? +together[k] : +apart[k];  // quads
  y[threadIdx.x] = sum;
}

KERNEL tree(const float* x, float* y, int n) {
  __shared__ float sums[256];
  const unsigned t = threadIdx.x;
  sums[t] = x[blockIdx.x * 256 + t];
  __syncthreads();
  for (unsigned s = FAST ? 128 : 1; s && s < 256; s = FAST ? s / 2 : s * 2) {
    if (FAST ? t < s : t % (2 * s) == 0) sums[t] += sums[t + s];  // tree
    __syncthreads();
  }
  if (t == 0) y[blockIdx.x] = sums[0];
}

// The step changes with each round, so no padding of rows helps.
KERNEL strided_tree(const float* x, float* y, int n) {
  __shared__ float sums[8192 + 256];
  const auto at = [](unsigned i) { return FAST ? i + i / 32 : i; };
  for (unsigned i = threadIdx.x; i < 8192; i += 256) sums[at(i)] = x[i];
  for (unsigned s = 1; s < 32; s *= 2) {
    __syncthreads();
    for (unsigned i = 2 * s * threadIdx.x; i < 8192; i += 512 * s) sums[at(i)] += sums[at(i + s)];  // strided_tree
  }
  __syncthreads();
  y[threadIdx.x] = sums[at(threadIdx.x)];
}

KERNEL two_ways(const float* x, float* y, int n) {
  const int t = threadIdx.x;
  float value = x[t];
  if (FAST ? t / 32 % 2 : t % 2) {  // two_ways
    for (int k = 0; k < n; k++) value = value * 0.5f + 1;
  } else {
    for (int k = 0; k < n; k++) value = fmaxf(value - 1, -3);
  }
  y[t] = value;
}

KERNEL counts(const float* x, float* y, int n) {
  const int t = threadIdx.x;
  float bins[8] = {};
  for (int k = 0; k < n; k++) {
    const int bin = int(x[k * blockDim.x + t]) & 7;
    if (!FAST) bins[bin] += 1;  // counts
#pragma unroll
    for (int j = 0; FAST && j < 8; j++) bins[j] += bin == j;
  }
#pragma unroll
  for (int j = 0; j < 8; j++) y[j * blockDim.x + t] = bins[j];
}

template <bool FAST>
__global__ void __launch_bounds__(FAST ? 128 : 1024, 2) crowded(const float* x, float* y, int n) {
  float kept[64];
#pragma unroll
  for (int j = 0; j < 64; j++) kept[j] = x[j * blockDim.x + threadIdx.x];
#pragma unroll 1
  for (int k = 0; k < n; k++) {
#pragma unroll
    for (int j = 0; j < 64; j++) kept[j] = fmaxf(kept[j], kept[(j + 1) % 64]);
  }
#pragma unroll
  for (int j = 0; j < 64; j++) y[j * blockDim.x + threadIdx.x] = kept[j];
}

__constant__ float taps[3] = {1, 2, 1};
__device__ int visits;

// In place, with a variable, a printf and guards at the edges of an awkward size.
__global__ void smooth(const float* x, float* y, int n) {
  const int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 4 + threadIdx.y;
  if (column >= n || row >= n) return;
  for (int k = -1; k <= 1; k++) {
    if (column + k >= 0 && column + k < n) y[row * n + column] += taps[k + 1] * x[row * n + column + k];
  }
  if (column + row == 0) printf("visit %d\n", ++visits);
}

__global__ void product(const float* a, const float* b, float* c, int n) {
  __shared__ float left[16][16], right[16][16];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
