// The whole map. A block stages the patches of THREADS pixels in shared memory, and each thread takes F filters
// past them, so that a warp writes one run of each pixel's outputs. Filters are made in registers.
#include "ops/random_conv/kernels/bank.cuh"

namespace halotile {

// An output position.
template <typename B> struct Pixel {
  i64 column, row, image;

  HT_INLINE Pixel(i64 index, const Geometry& g) : column(pop(index, g.out_width)), row(pop(index, g.out_height)), image(index) {}
  HT_INLINE i64 offset(const Geometry& g) const { return image * g.y_image + row * g.y_row + column * g.y_column; }
  HT_INLINE typename B::Patch patch(const typename B::Pixel* images, const Geometry& g, bool exists) const {
    return {images, g, image, row, column, exists};
  }
};

template <typename B> HT_INLINE float4 staged_quad(const typename B::Patch& patch, const Geometry& g, int quad) {
  return make_float4(patch.at(g, 4 * quad) * g.scale, patch.at(g, 4 * quad + 1) * g.scale, patch.at(g, 4 * quad + 2) * g.scale,
                     patch.at(g, 4 * quad + 3) * g.scale);
}

// Filters short enough to stay in registers while the block walks its pixels. WIDE promises aligned, adjacent outputs.
template <typename B, int F, bool WIDE, int PIXELS, int UNROLL, bool CS, int THREADS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    resident(const typename B::Pixel* __restrict__ images, const float* __restrict__ given, float* __restrict__ y,
             const __grid_constant__ Geometry g, const Share share, const i64 pixels) {
  constexpr int QUADS = ceil_div(B::TAPS, 4);
  static_assert(PIXELS <= THREADS, "a thread stages a pixel");
  __shared__ float4 patches[PIXELS][QUADS | 1];  // An odd pitch keeps the staging free of bank conflicts.
  __shared__ i64 offsets[PIXELS];

  for (i64 item = share.start(blockIdx.x), end = share.start(blockIdx.x + 1); item < end;) {
    i64 tile = item, piece = pop(tile, share.pieces);
    const i64 filter = (tile * THREADS + threadIdx.x) * F;
    float w[F][QUADS][4];
#pragma unroll
    for (int i = 0; i < F * QUADS; i++) B::taps(w[i / QUADS][i % QUADS], given, g, filter + i / QUADS, i % QUADS);
    float* const own = y + filter * (WIDE ? 1 : g.y_filter);
    const int kept = clamp_to(g.filters - filter, 0, F);

    for (; piece < share.pieces && item < end; piece++, item++) {
      const int count = min(pixels - piece * PIXELS, i64(PIXELS));
      __syncthreads();
      if (threadIdx.x < count) {
        const Pixel<B> pixel(piece * PIXELS + threadIdx.x, g);
        const auto patch = pixel.patch(images, g, true);
        offsets[threadIdx.x] = pixel.offset(g);
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++) patches[threadIdx.x][quad] = staged_quad<B>(patch, g, quad);
      }
      __syncthreads();
      if (!kept) continue;
#pragma unroll UNROLL
      for (int i = 0; i < count; i++) {
        float sums[F] = {};
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++) {
          const float4 four = patches[i][quad];
          const float x[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
          for (int k = 0; k < 4 * F; k++) {
            if (4 * quad + k / F < B::TAPS) sums[k % F] += x[k / F] * w[k % F][quad][k / F];
          }
        }
        if constexpr (WIDE && CS && F == 4) {
          __stcs(reinterpret_cast<float4*>(own + offsets[i]), make_float4(sums[0], sums[1], sums[2], sums[3]));
        } else if constexpr (WIDE) {
          Pack<float, F>::rounded(sums).store_global(own + offsets[i]);
        } else {
#pragma unroll
          for (int f = 0; f < F; f++) {
            if (f < kept) own[offsets[i] + f * g.y_filter] = sums[f];
          }
        }
      }
    }
  }
}

// Longer filters. A thread holds one filter's sums for PIXELS pixels, and makes its taps anew for each such piece.
template <typename B, int PIXELS, int THREADS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    streaming(const typename B::Pixel* __restrict__ images, const float* __restrict__ given, float* __restrict__ y,
              const __grid_constant__ Geometry g, const Share share, const i64 pixels) {
  constexpr int QUADS = ceil_div(B::TAPS, 4), SLAB = 32;
  static_assert(THREADS % PIXELS == 0, "threads share a pixel evenly");
  __shared__ float4 patches[SLAB][PIXELS];
  __shared__ i64 offsets[PIXELS];

  for (i64 item = share.start(blockIdx.x), end = share.start(blockIdx.x + 1); item < end; item++) {
    i64 tile = item;
    const i64 first = pop(tile, share.pieces) * PIXELS, filter = tile * THREADS + threadIdx.x;
    const Pixel<B> pixel(first + threadIdx.x % PIXELS, g);
    const auto patch = pixel.patch(images, g, first + threadIdx.x % PIXELS < pixels);
    float totals[PIXELS] = {};
    for (int slab = 0; slab < QUADS; slab += SLAB) {
      const int depth = min(QUADS - slab, SLAB);
      __syncthreads();
      if (threadIdx.x < PIXELS) offsets[threadIdx.x] = pixel.offset(g);
      for (int quad = threadIdx.x / PIXELS; quad < depth; quad += THREADS / PIXELS) {
        patches[quad][threadIdx.x % PIXELS] = staged_quad<B>(patch, g, slab + quad);
      }
      __syncthreads();
      if (filter >= g.filters) continue;
      float sums[PIXELS] = {};  // By slabs, so that the error grows slowly.
      for (int quad = 0; quad < depth; quad++) {
        float w[4];
        B::taps(w, given, g, filter, slab + quad);
#pragma unroll
        for (int i = 0; i < PIXELS; i++) {
          const float4 x = patches[quad][i];
          sums[i] += x.x * w[0], sums[i] += x.y * w[1], sums[i] += x.z * w[2], sums[i] += x.w * w[3];
        }
      }
#pragma unroll
      for (int i = 0; i < PIXELS; i++) totals[i] += sums[i];
    }
#pragma unroll
    for (int i = 0; i < PIXELS; i++) {
      if (filter < g.filters && first + i < pixels) y[offsets[i] + filter * g.y_filter] = totals[i];
    }
  }
}

}  // namespace halotile
