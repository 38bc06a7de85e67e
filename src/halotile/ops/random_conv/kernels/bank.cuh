// What the random-convolution kernels share: the weights, and the images' patches.
#pragma once
#include "ops/common/complex.cuh"
#include "ops/common/pack.cuh"

namespace halotile {

// Strides count elements.
struct Geometry {
  i64 height, width, out_height, out_width, stride, padding;
  i64 x_image, x_channel, x_row, x_column;
  i64 y_image, y_row, y_column, y_filter;
  i64 first_filter, filters;
  unsigned long long seed;
  float scale;
};

// A block's items, as plan.balance shares them out. An item is a tile of filters and one of `pieces` pieces of work.
struct Share {
  i64 each, extra, pieces;

  HT_INLINE i64 start(i64 block) const { return block * each + min(block, extra); }
};

// Block `number` of cuRAND's Philox4x32-10 stream (seed, subsequence), as four normals. philox.py is the twin.
// Users store only seeds, so these values must never change.
HT_INLINE float4 normals(unsigned long long seed, unsigned long long subsequence, unsigned number) {
  unsigned a = number, b = 0, c = subsequence, d = subsequence >> 32, low = seed, high = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; round++, low += 0x9E3779B9u, high += 0xBB67AE85u) {
    const unsigned long long first = 0xD2511F53ull * a, second = 0xCD9E8D57ull * c;
    a = second >> 32 ^ b ^ low, b = second, c = first >> 32 ^ d ^ high, d = first;
  }
  const auto pair = [](unsigned radial, unsigned angular) {
    constexpr float UNIT = 0x1p-32f, PI = 3.14159265358979f;
    const float radius = sqrtf(-2 * logf(radial * UNIT + UNIT / 2));
    // Half a turn back, where the hardware's sine and cosine are good to 2^-21.
    const float angle = (angular * (2 * PI * UNIT) + PI * UNIT) - PI;
    return make_float2(-radius * __sinf(angle), -radius * __cosf(angle));
  };
  const float2 first = pair(a, b), second = pair(c, d);
  return make_float4(first.x, first.y, second.x, second.y);
}

template <typename Pixel_, int CHANNELS, int SIZE, bool IS_SEEDED> struct Bank {
  using Pixel = Pixel_;
  static constexpr int TAPS = CHANNELS * SIZE * SIZE;
  static constexpr bool SEEDED = IS_SEEDED;

  // Taps 4 * quad on of one of the launch's filters, before scaling. Zeros lie past the last tap.
  static HT_INLINE void taps(float (&w)[4], const float* given, const Geometry& g, i64 filter, int quad) {
    float4 drawn = {};
    if constexpr (SEEDED) drawn = normals(g.seed, g.first_filter + filter, quad);
    w[0] = drawn.x, w[1] = drawn.y, w[2] = drawn.z, w[3] = drawn.w;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (4 * quad + i >= TAPS) w[i] = 0;
      else if (!SEEDED && filter < g.filters) w[i] = given[(g.first_filter + filter) * TAPS + 4 * quad + i];
    }
  }

  // The pixels under the filter at one output position.
  struct Patch {
    const Pixel* corner;
    int top, bottom, left, right;  // The rows and columns of it that lie in the image.

    HT_INLINE Patch(const Pixel* images, const Geometry& g, i64 image, i64 row, i64 column, bool exists) {
      row = row * g.stride - g.padding, column = column * g.stride - g.padding;
      corner = images + image * g.x_image + row * g.x_row + column * g.x_column;
      top = clamp_to(-row, 0, SIZE), bottom = exists ? clamp_to(g.height - row, 0, SIZE) : 0;
      left = clamp_to(-column, 0, SIZE), right = clamp_to(g.width - column, 0, SIZE);
    }

    // As stored: a byte is not yet divided by 255.
    HT_INLINE float at(const Geometry& g, int tap) const {
      const int channel = tap / (SIZE * SIZE), row = tap / SIZE % SIZE, column = tap % SIZE;
      const bool inside = tap < TAPS && row >= top && row < bottom && column >= left && column < right;
      return inside ? convert<float>(corner[channel * g.x_channel + row * g.x_row + column * g.x_column]) : 0;
    }
  };
};

}  // namespace halotile
