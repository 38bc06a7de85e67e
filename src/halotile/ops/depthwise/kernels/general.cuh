// Any shape and any strides: one thread an output, neighbours along the result's fastest axis.
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

template <typename C, bool CHANNELS_LAST, int THREADS>
__global__ void __launch_bounds__(THREADS)
    general(const typename C::Element* __restrict__ x, const typename C::Weight* __restrict__ w,
            const typename C::Bias* __restrict__ bias, typename C::Element* __restrict__ y, const Geometry g) {
  const i64 per_batch = g.channels * g.out_length, inner = CHANNELS_LAST ? g.channels : g.out_length;
  for (i64 i = i64(blockIdx.x) * THREADS + threadIdx.x; i < g.batch * per_batch; i += i64(gridDim.x) * THREADS) {
    const i64 batch = i / per_batch, slow = i % per_batch / inner, fast = i % per_batch % inner;
    const i64 channel = CHANNELS_LAST ? fast : slow, position = CHANNELS_LAST ? slow : fast;
    y[batch * g.y_batch + channel * g.y_channel + position * g.y_step] =
        plain_output<C>(x + batch * g.x_batch + channel / g.multiplier * g.x_channel, w + channel * g.w_channel,
                        bias_of<C>(bias, g, channel), g, position);
  }
}

}  // namespace halotile
