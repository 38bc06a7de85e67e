// The whole map. A block stages some pixels' patches in shared memory and takes its filters past them, so that
// it writes one run of each pixel's outputs. Filters are made in registers.
#include "ops/random_conv/kernels/fragments.cuh"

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

// Seeded filters short enough to stay in registers while the block walks its pixels. Float32 multiply-adds would take
// nearly as long as the stores. So filters and pixels are each split into two float16 parts, and three products on
// tensor cores keep 22 bits. A warp takes GROUPS times 32 filters. WIDE promises aligned, adjacent outputs.
template <typename B, int GROUPS, bool WIDE, int PIXELS, int THREADS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    resident(const typename B::Pixel* __restrict__ images, const float* __restrict__ given, float* __restrict__ y,
             const __grid_constant__ Geometry g, const Share share, const i64 pixels) {
  constexpr int STEPS = ceil_div(B::TAPS, 16), WARPS = THREADS / WARP;
  struct alignas(16) Place {
    i64 offset;
    float up;
    int exists;
  };
  __shared__ uint4 patches[PIXELS / 8][STEPS][WARP];
  __shared__ Place places[PIXELS];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;

  for (i64 item = share.start(blockIdx.x), end = share.start(blockIdx.x + 1); item < end;) {
    i64 column = item, piece = pop(column, share.pieces);
    // A lane's filters in two fragments are four neighbours, so that eight lanes write one whole line.
    const i64 first_filter = (column * WARPS + warp) * 32 * GROUPS, filter = first_filter + lane / 4 * 4;
    Fragment<B, 2> fragments[2 * GROUPS][STEPS];
#pragma unroll
    for (int m = 0; m < 2 * GROUPS; m++) {
#pragma unroll
      for (int step = 0; step < STEPS; step++) fragments[m][step].make(given, g, filter + m / 2 * 32 + m % 2 * 2, 1, step, lane);
    }
    float* const own = y + filter * (WIDE ? 1 : g.y_filter);
    const int kept = clamp_to(g.filters - filter, 0, 32 * GROUPS);

    for (; piece < share.pieces && item < end; piece++, item++) {
      const int count = min(pixels - piece * PIXELS, i64(PIXELS)), tiles = ceil_div(count, 8);
      __syncthreads();
#pragma unroll 1
      for (int tile = warp; tile < tiles; tile += WARPS) {
        const int index = 8 * tile + lane / 4;
        const Pixel<B> pixel(piece * PIXELS + index, g);
        const ScaledPatch<B> patch(pixel.patch(images, g, index < count), g, lane);
        if (lane % 4 == 0) places[index] = {pixel.offset(g), patch.up * g.scale, index < count};
#pragma unroll 1
        for (int step = 0; step < STEPS; step++) {
          float values[4];
          patch.read(values, g, step, lane);
          const uint2 high = take_halves(values), low = take_halves(values);
          patches[tile][step][lane] = make_uint4(high.x, high.y, low.x, low.y);
        }
      }
      __syncthreads();
#pragma unroll 1
      for (int tile = 0; tile < tiles && first_filter < g.filters; tile++) {
        float z[2 * GROUPS][4] = {};
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
          const uint4 taps = patches[tile][step][lane];
#pragma unroll
          for (int m = 0; m < 2 * GROUPS; m++) {
            fragments[m][step].template multiply<1>(z[m], make_uint2(taps.z, taps.w));
            fragments[m][step].multiply(z[m], make_uint2(taps.x, taps.y));
          }
        }
#pragma unroll
        for (int side = 0; side < 2; side++) {
          const Place place = places[8 * tile + lane % 4 * 2 + side];
#pragma unroll
          for (int group = 0; group < GROUPS; group++) {
            float sums[4];
#pragma unroll
            for (int f = 0; f < 4; f++) {
              sums[f] = z[2 * group + f / 2][f % 2 * 2 + side] * place.up;
              if (!WIDE && place.exists && 32 * group + f < kept) own[place.offset + (32 * group + f) * g.y_filter] = sums[f];
            }
            if (WIDE) Pack<float, 4>::rounded(sums).store_global_if(place.exists && 32 * group < kept, own + place.offset + 32 * group);
          }
        }
      }
    }
  }
}

// Longer filters, and given ones, which may differ in scale by more than float16 can span.
// A thread holds one filter's sums for PIXELS pixels, and makes its taps anew for each such piece.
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
