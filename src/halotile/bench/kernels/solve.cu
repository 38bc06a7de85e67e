// 1-D valid correlation, the plain way: one thread an output, with its sum in a register.

__global__ void correlate_plainly(const float* input, const float* kernel, float* output, int outputs, int taps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= outputs) return;
  float sum = 0;
  for (int tap = 0; tap < taps; tap++) sum += input[i + tap] * kernel[tap];
  output[i] = sum;
}

#ifndef __CUDACC_RTC__
extern "C" void solve(const float* input, const float* kernel, float* output, int N, int kN) {
  const int outputs = N - kN + 1, threads = 256;
  correlate_plainly<<<(outputs + threads - 1) / threads, threads>>>(input, kernel, output, outputs, kN);
  cudaDeviceSynchronize();
}
#endif
