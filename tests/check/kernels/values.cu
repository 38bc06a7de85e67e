// With `faulty`, each kernel computes wrong values and has no other fault. Without, it is its own right twin.
#include <cuda_fp16.h>

__device__ int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void twice_transposed(const float* x, float* y, int rows, int columns, bool faulty) {
  const int i = position(), row = i / columns, column = i % columns;
  if (row < rows) y[faulty ? column * rows + row : i] = 2 * x[i];
}

__global__ void twice_flipped(const float* x, float* y, int rows, int columns, bool faulty) {
  const int i = position(), row = i / columns, column = i % columns;
  if (row < rows) y[i] = 2 * x[faulty ? (rows - 1 - row) * columns + column : i];
}

__global__ void twice_repeated(const float* x, float* y, int rows, int columns, bool faulty) {
  const int i = position();
  if (i < rows * columns) y[i] = 2 * x[faulty ? threadIdx.x : i];
}

__global__ void twice_shuffled(const float* x, float* y, int rows, int columns, bool faulty) {
  const int i = position();
  if (i < rows * columns) y[faulty ? i * 5 % (rows * columns) : i] = 2 * x[i];
}

enum Slip { NONE, SHIFT, FLIP, LAST_TAP, NO_BIAS, BIAS_EACH_TAP, NO_GAIN, CLAMP, FIRST_VALUE };

// y = relu?(gain * correlate(x, w) + bias), for each channel, with zeros past the ends.
__global__ void filter(const float* x, const float* w, const float* bias, float* y, int length, int taps, float gain,
                       int slip) {
  const int i = position(), channel = blockIdx.y;
  if (i >= length) return;
  float sum = 0;
  for (int k = 0; k < taps - (slip == LAST_TAP); k++) {
    int j = i + k - (slip == SHIFT ? 0 : taps / 2);
    if (slip == CLAMP) j = min(max(j, 0), length - 1);
    if (j >= 0 && j < length) sum += x[channel * length + j] * w[channel * taps + (slip == FLIP ? taps - 1 - k : k)];
  }
  if (slip != NO_GAIN) sum *= gain;
  if (bias && slip != NO_BIAS) sum += bias[channel] * (slip == BIAS_EACH_TAP ? taps : 1);
  y[channel * length + i] = sum + (slip == FIRST_VALUE);  // stores
}

__global__ void rectify(const float* x, float* y, bool faulty) {
  const float value = x[position()] + 0.25f;
  y[position()] = faulty ? value : fmaxf(value, 0);
}

__global__ void product(const float* a, const float* b, float* c, int inner, bool faulty) {
  const int row = blockIdx.x, column = threadIdx.x;
  float sum = 0;
  for (int k = 0; k < inner; k++) sum += a[row * inner + k] * b[faulty ? column * inner + k : k * blockDim.x + column];
  c[position()] = sum;
}

__global__ void quotient(const float* a, const float* b, float* c, bool faulty) {
  const int i = position();
  c[i] = faulty ? b[i] / (3 + a[i] * a[i]) : a[i] / (3 + b[i] * b[i]);
}

__global__ void half_sums(const __half* x, __half* y, int columns, int used, bool faulty) {
  __half narrow = 0;
  float wide = 0;
  for (int k = 0; k < used; k++) {
    narrow += x[threadIdx.x * columns + k];  // sums
    wide += __half2float(x[threadIdx.x * columns + k]);
  }
  y[threadIdx.x] = faulty ? narrow : __float2half(wide);
}

enum SoftmaxSlip { RIGHT, NO_MAXIMUM, HALF_THE_SUM };

// A warp for each row.
__global__ void softmax(const float* x, float* y, int slip) {
  float top = x[position()];
  for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
  const float power = expf(x[position()] - (slip == NO_MAXIMUM ? 0 : top));  // overflows
  float sum = power;
  for (int step = slip == HALF_THE_SUM ? 8 : 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  y[position()] = power / __shfl_sync(~0u, sum, 0);
}

// Whatever the mask says is spoilt.
__global__ void spoil(const float* x, const bool* mask, float* y, int n) {
  const int i = position();
  if (i < n) y[i] = mask[i] ? 7 + x[i] * x[i] * (i % 3 + 1) : x[i];
}

__global__ void copy_bytes(const char* x, char* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i];
}

__global__ void tail_by_another_line(const float* x, float* y, int n) {
  const int i = position();
  if (i < n / 32 * 32) {
    y[i] = x[i];
  } else if (i < n) {
    y[i] = x[i] * x[i] + 9;  // tail
  }
}

__global__ void total(const float* x, float* sum, int n, bool faulty) {
  if (position() < n - faulty) atomicAdd(sum, x[position()]);
}

enum MomentSlip { EXACT, NO_DIVISION, ONE_FEWER, HALF_THE_LANES };

// A warp for each row.
__global__ void mean_squares(const float* x, float* y, int n, int slip) {
  float sum = 0;
  for (int k = threadIdx.x; k < n; k += 32) sum += x[blockIdx.x * n + k] * x[blockIdx.x * n + k];
  for (int step = slip == HALF_THE_LANES ? 8 : 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x == 0) y[blockIdx.x] = slip == NO_DIVISION ? sum : sum / (n - (slip == ONE_FEWER));
}

// The others only take part in comparisons.
__global__ void largest_plus(const float* x, float* y, int n, float term) {
  int best = 0;
  for (int k = 1; k < n; k++) best = x[k] > x[best] ? k : best;
  *y = x[best] + term * term;
}

enum ScanSlip { INCLUSIVE, EXCLUSIVE, NO_CARRY, RECTIFIED, SQUARED };

__global__ void scan(const float* x, float* y, int slip) {
  const int i = position();
  float sum = 0;
  for (int k = slip == NO_CARRY ? i - threadIdx.x : 0; k <= i - (slip == EXCLUSIVE); k++) sum += x[k];
  y[i] = slip == RECTIFIED ? fmaxf(sum, 0) : slip == SQUARED ? sum * sum : sum;
}

enum PixelSlip { ROUNDS, TRUNCATES, WRAPS };

__global__ void brighten(const unsigned char* x, unsigned char* y, int slip) {
  const int value = 1.3f * x[position()] + (slip == TRUNCATES ? 0 : 0.45f);
  y[position()] = slip == WRAPS ? value : min(value, 255);
}

__global__ void squares(const int* x, long long* y, bool faulty) {
  const int value = x[position()];
  y[position()] = faulty ? value * value : 1ll * value * value;
}

__global__ void tenth_in_place(double* x, int n, bool has_a_float) {
  if (position() < n) x[position()] *= has_a_float ? 0.1f : 0.1;
}
