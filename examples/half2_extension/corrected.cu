// A depthwise conv1d over (B, L, D) halves with weight (K, D), as a torch extension.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_fp16.h>
#include <torch/extension.h>

// Pointers count halves throughout. Only an access is a half2, and only where every row keeps it aligned.
template <bool PAIRED> __device__ float2 load(const __half* at) {
  return PAIRED ? __half22float2(*reinterpret_cast<const __half2*>(at)) : make_float2(__half2float(*at), 0);
}

// A flat index, since a grid's y and z stop at 65,535. Channels are its fastest part, so that accesses coalesce.
template <bool PAIRED>
__global__ void depthwise(const __half* u, const __half* weight, const __half* bias, __half* out, int64_t count,
                          int64_t length, int64_t channels, int64_t out_length, int taps, int padding) {
  const int64_t index = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) * (PAIRED ? 2 : 1);
  if (index >= count) return;
  const int64_t channel = index % channels, position = index / channels % out_length, batch = index / channels / out_length;
  float2 sum = load<PAIRED>(bias + channel);  // In float32, rounded once at the end.
  for (int tap = 0; tap < taps; tap++) {
    const int64_t at = position + tap - padding;
    if (at < 0 || at >= length) continue;
    const float2 x = load<PAIRED>(u + (batch * length + at) * channels + channel), w = load<PAIRED>(weight + tap * channels + channel);
    sum.x = fmaf(x.x, w.x, sum.x), sum.y = fmaf(x.y, w.y, sum.y);
  }
  if (PAIRED) *reinterpret_cast<__half2*>(out + index) = __float22half2_rn(sum);
  else out[index] = __float2half_rn(sum.x);
}

torch::Tensor conv1d_cuda_half(torch::Tensor u, torch::Tensor weight, torch::Tensor bias, int padding) {
  for (const torch::Tensor& tensor : {u, weight, bias}) {
    TORCH_CHECK(tensor.is_cuda() && tensor.device() == u.device() && tensor.scalar_type() == torch::kHalf, "Pass float16 tensors on one GPU.");
  }
  TORCH_CHECK(u.dim() == 3 && weight.dim() == 2 && weight.size(1) == u.size(2) && bias.numel() == u.size(2),
              "u must be (B, L, D), weight (K, D) and bias (D).");
  const int64_t length = u.size(1), channels = u.size(2), taps = weight.size(0), out_length = length + 2 * padding - taps + 1;
  TORCH_CHECK(padding >= 0 && out_length > 0, "The padded input must be as long as the filter.");

  const c10::cuda::CUDAGuard guard(u.device());
  u = u.contiguous(), weight = weight.contiguous(), bias = bias.contiguous();
  torch::Tensor out = torch::empty({u.size(0), out_length, channels}, u.options());
  if (out.numel() == 0) return out;
  const auto halves = [](const torch::Tensor& tensor) { return static_cast<__half*>(tensor.data_ptr()); };
  const bool paired = channels % 2 == 0 && (uintptr_t(halves(u)) | uintptr_t(halves(weight)) | uintptr_t(halves(bias))) % 4 == 0;
  const int64_t threads = 256, blocks = (out.numel() / (paired ? 2 : 1) + threads - 1) / threads;
  const auto kernel = paired ? depthwise<true> : depthwise<false>;
  kernel<<<blocks, threads, 0, at::cuda::getCurrentCUDAStream()>>>(halves(u), halves(weight), halves(bias), halves(out), out.numel(),
                                                                   length, channels, out_length, taps, padding);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("conv1d_cuda_half", &conv1d_cuda_half); }
