__global__ void smooth(const float* x, float* y) {
  __shared__ float tile[64];
  const int i = threadIdx.x;
  tile[i] = x[i];
  y[i] = (tile[i] + tile[(i + 1) % 64]) / 2;
}
