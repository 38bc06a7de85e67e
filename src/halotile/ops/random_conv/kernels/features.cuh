// Convolution, both rectifiers and average pooling, on tensor cores. The map exists only in registers.
//
// A tile is 8 pixels of one pooling window. lay_out first writes them all, in the order that the lanes take them.
#include "ops/random_conv/kernels/fragments.cuh"

namespace halotile {

// One round of windows, counted through all images.
struct Pooling {
  i64 rows, columns, height, width, stride, tiles;  // Windows down and across an image; and each one's own sizes.
  i64 first_window, windows;
  float positive_bias, negative_bias;
};

template <typename B> struct alignas(16) Tile {
  static constexpr int STEPS = ceil_div(B::TAPS, 16);
  // Given filters may cancel on smooth images, so both they and wide pixels keep 22 bits, in two parts.
  static constexpr int PARTS = B::SEEDED || sizeof(typename B::Pixel) < 4 ? 1 : 2;
  uint2 taps[STEPS][PARTS][WARP];
  float2 pixels[8];  // What undoes each one's scaling, and its weight in the mean.
};

// Keeps a NaN, unlike fmaxf.
HT_INLINE float relu(float x) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
}

template <typename B>
__global__ void lay_out(const typename B::Pixel* __restrict__ images, Tile<B>* __restrict__ tiles, const __grid_constant__ Geometry g, const Pooling pooling) {
  i64 window = i64(blockIdx.x) * (blockDim.x / WARP) + threadIdx.x / WARP;
  if (window >= pooling.windows * pooling.tiles) return;
  Tile<B>& tile = tiles[window];
  const int lane = threadIdx.x % WARP;
  i64 row = pop(window, pooling.tiles) * 8 + lane / 4, image = pooling.first_window + window;
  const i64 column = pop(row, pooling.width), left = pop(image, pooling.columns) * pooling.stride, top = pop(image, pooling.rows) * pooling.stride;
  const ScaledPatch<B> patch({images, g, image, top + row, left + column, row < pooling.height}, g, lane);
  for (int step = 0; step < Tile<B>::STEPS; step++) {
    float values[4];
    patch.read(values, g, step, lane);
    for (int part = 0; part < Tile<B>::PARTS; part++) tile.taps[step][part][lane] = take_halves(values);
  }
  if (lane % 4 == 0) tile.pixels[lane / 4] = make_float2(patch.up * g.scale, row < pooling.height ? 1.0 / (pooling.height * pooling.width) : 0);
}

template <typename B> using Filters = Fragment<B, B::SEEDED ? 1 : 2>;

template <typename B> HT_INLINE void multiply(float (&z)[4], const Filters<B>& filters, const Tile<B>& tile, int step, int lane) {
  if constexpr (Tile<B>::PARTS == 2) filters.template multiply<1>(z, tile.taps[step][1][lane]);
  filters.multiply(z, tile.taps[step][0][lane]);
}

// A warp's means over the window that it is in, for M fragments of filters.
template <int M> struct Means {
  float recent[M][4] = {}, earlier[M][4] = {};  // [fragment][2 * sign + half]. Two levels keep long sums accurate.

  HT_INLINE void add(const float (&z)[M][4], float4 pixels, const Pooling& pooling) {
#pragma unroll
    for (int i = 0; i < 4 * M; i++) {
      const float value = z[i / 4][i % 4], up = i % 2 ? pixels.z : pixels.x, weight = i % 2 ? pixels.w : pixels.y;
      recent[i / 4][i % 4 / 2] += relu(value * up - pooling.positive_bias) * weight;
      recent[i / 4][2 + i % 4 / 2] += relu(-value * up - pooling.negative_bias) * weight;
    }
  }

  HT_INLINE void carry() {
#pragma unroll
    for (int i = 0; i < 4 * M; i++) earlier[i / 4][i % 4] += recent[i / 4][i % 4], recent[i / 4][i % 4] = 0;
  }

  // Four lanes hold parts of the same four means. Two trades leave each lane with one of them, whole.
  HT_INLINE void write(float* y, const Geometry& g, const Pooling& pooling, i64 window, i64 first_filter, int lane) {
    y += pop(window, pooling.columns) * g.y_column;
    y += pop(window, pooling.rows) * g.y_row;
    y += window * g.y_image + lane % 4 / 2 * g.filters * g.y_filter;
    const auto trade = [&](float first, float second, int bit) {
      return (lane & bit ? second : first) + __shfl_xor_sync(ALL_LANES, lane & bit ? first : second, bit);
    };
#pragma unroll
    for (int m = 0; m < M; m++) {
      float(&own)[4] = earlier[m];
      const float mean = trade(trade(own[0], own[1], 1), trade(own[2], own[3], 1), 2);
      if (const i64 filter = first_filter + 16 * m + lane / 4 + lane % 2 * 8; filter < g.filters) y[filter * g.y_filter] = mean;
      own[0] = own[1] = own[2] = own[3] = 0;
    }
  }
};

// With RESIDENT, a warp keeps its M fragments of filters for all steps in registers, and the block streams the tiles
// through shared memory. Otherwise a warp makes each step's filters anew for every GROUP tiles.
template <typename B, int M, bool RESIDENT, int WARPS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(WARPS* WARP, BLOCKS_PER_SM)
    features(const Tile<B>* __restrict__ tiles, const float* __restrict__ given, float* __restrict__ y, const __grid_constant__ Geometry g,
             const __grid_constant__ Pooling pooling, const Share share) {
  constexpr int STEPS = Tile<B>::STEPS, GROUP = RESIDENT ? ceil_div(12 << 10, sizeof(Tile<B>)) : 16, BETWEEN_CARRIES = 256;
  static_assert(RESIDENT || M == 1, "one fragment at a time");
  const int lane = threadIdx.x % WARP;

  for (i64 item = share.start(blockIdx.x), end = share.start(blockIdx.x + 1); item < end;) {
    i64 column = item, window = pop(column, share.pieces);
    const i64 windows = min(end - item, share.pieces - window), count = windows * pooling.tiles;
    const i64 filter = (column * WARPS + threadIdx.x / WARP) * 16 * M;
    const Tile<B>* const own = tiles + window * pooling.tiles;
    item += windows;

    Means<M> means;
    i64 left = pooling.tiles;
    int until_carry = min(left, i64(BETWEEN_CARRIES));
    const auto add = [&](const float(&z)[M][4], const Tile<B>& tile) {
      means.add(z, reinterpret_cast<const float4*>(tile.pixels)[lane % 4], pooling);
    };
    const auto finish = [&](int added) {
      if (until_carry -= added) return;
      means.carry();
      if ((left -= BETWEEN_CARRIES) <= 0) means.write(y, g, pooling, pooling.first_window + window++, filter, lane), left = pooling.tiles;
      until_carry = min(left, i64(BETWEEN_CARRIES));
    };

    if constexpr (RESIDENT) {
      __shared__ Tile<B> staged[2][GROUP];
      const auto fetch = [&](i64 first, int into) {
        const int vectors = clamp_to(count - first, 0, GROUP) * (sizeof(Tile<B>) / 16);
        for (int i = threadIdx.x; i < vectors; i += WARPS * WARP) copy_async((uint4*)staged[into] + i, (const uint4*)(own + first) + i, 16);
      };
      __syncthreads();
      fetch(0, 0);
      Filters<B> fragments[M][STEPS];
#pragma unroll
      for (int i = 0; i < M * STEPS; i++) fragments[i / STEPS][i % STEPS].make(given, g, filter + i / STEPS * 16 + lane / 4, 8, i % STEPS, lane);
      int side = 0;
      for (i64 first = 0; first < count; first += GROUP, side ^= 1) {
        wait_for_copies();
        __syncthreads();
        fetch(first + GROUP, side ^ 1);
        const Tile<B>* tile = staged[side];
        for (int todo = filter < g.filters ? min(count - first, i64(GROUP)) : 0; todo;) {
          const int run = min(todo, until_carry);
#pragma unroll 2
          for (int i = 0; i < run; i++, tile++) {
            float z[M][4] = {};
#pragma unroll
            for (int k = 0; k < M * STEPS; k++) multiply(z[k % M], fragments[k % M][k / M], *tile, k / M, lane);
            add(z, *tile);
          }
          finish(run), todo -= run;
        }
      }
    } else {
      for (i64 first = 0; first < count && filter < g.filters;) {
        const int run = min(GROUP, until_carry);
        float z[GROUP][1][4] = {};
        for (int step = 0; step < STEPS; step++) {
          Filters<B> fragment;
          fragment.make(given, g, filter + lane / 4, 8, step, lane);
#pragma unroll
          for (int i = 0; i < GROUP; i++) {
            if (i < run) multiply(z[i][0], fragment, own[first + i], step, lane);
          }
        }
#pragma unroll
        for (int i = 0; i < GROUP; i++) {
          if (i < run) add(z[i], own[first + i]);
        }
        finish(run), first += run;
      }
    }
  }
}

}  // namespace halotile
