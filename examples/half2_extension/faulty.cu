// A depthwise conv1d over (B, L, D) halves, two channels a thread. It is wrong: see report.txt.
#include <cuda_fp16.h>
#include <torch/extension.h>

__global__ void depthwise(const __half2* u, const __half2* weight, const __half2* bias, __half2* out,
                          int length, int channels, int out_length, int taps, int padding) {
  const int channel = blockIdx.x * blockDim.x + threadIdx.x, position = blockIdx.y, batch = blockIdx.z;
  if (channel >= channels || position >= out_length) return;
  __half2 sum = bias[channel];
  for (int tap = 0; tap < taps; tap++) {
    const int at = position + tap - padding;
    if (at >= 0 && at < length) sum = __hfma2(u[(batch * length + at) * channels + channel], weight[tap * channels + channel], sum);
  }
  out[(batch * out_length + position) * channels + channel] = sum;
}

torch::Tensor conv1d_cuda_half(torch::Tensor u, torch::Tensor weight, torch::Tensor bias, int padding) {
  const int batches = u.size(0), length = u.size(1), channels = u.size(2), taps = weight.size(0);
  const int out_length = length + 2 * padding - taps + 1;
  torch::Tensor out = torch::empty({batches, out_length, channels}, u.options());
  const dim3 grid(out_length, (channels + 3) / 4, batches);
  depthwise<<<grid, 4>>>((__half2*)u.data_ptr(), (__half2*)weight.data_ptr(), (__half2*)bias.data_ptr(), (__half2*)out.data_ptr(),
                         length, channels, out_length, taps, padding);
  return out;
}
