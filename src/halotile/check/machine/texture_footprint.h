// Which texels a fetch reads, and with what weights. The texture unit works in 256ths: of a texel, of a mipmap level,
// and of the result.
#pragma once
#include <algorithm>
#include <array>
#include <cmath>

#include "texture_table.h"

namespace texturing {

constexpr int WHOLE = 256;
constexpr int MOST_TAPS = 16;  // A cube of eight texels in each of two levels.
constexpr u64 BORDER = 0;      // Stands for the address of a texel outside the texture.

using Vector = std::array<float, 3>;
using Index = std::array<i64, 3>;

struct Tap {
  u64 address;
  int weight;
  int square;  // The same for the taps in one slice of one level.
};

struct Footprint {
  Tap taps[MOST_TAPS];
  int count = 0;
  int square = 0;  // For the next taps.

  // A texel with no weight has no effect, so it need not have been written.
  void add(u64 address, int weight) {
    if (weight) taps[count++] = {address, weight, square};
  }
};

// Where a fetch looks, once a cubemap's direction has become a face.
struct Spot {
  Vector position;
  Index offset;  // In texels.
  u32 slice;     // The layer or face.
  int axes;      // How many are filtered.
};

inline bool is_cube(TextureShape shape) { return shape == TextureShape::CUBE || shape == TextureShape::CUBES; }

// For each face, +x, -x, +y, -y, +z and -z: the axes of a direction that run across it and down it, with their signs.
struct CubeFace {
  int across, across_sign, down, down_sign;
};
constexpr CubeFace CUBE_FACES[6] = {{2, -1, 1, -1}, {2, 1, 1, -1}, {0, 1, 2, 1},
                                    {0, 1, 2, -1},  {0, 1, 1, -1}, {0, -1, 1, -1}};

inline int face_of(const Vector& direction) {
  int axis = 2;
  if (std::fabs(direction[1]) > std::fabs(direction[axis])) axis = 1;
  if (std::fabs(direction[0]) > std::fabs(direction[axis])) axis = 0;
  return 2 * axis + (direction[axis] < 0);
}

// From 0 to 1 across the face.
inline Vector position_on(int face, const Vector& direction) {
  const CubeFace& axes = CUBE_FACES[face];
  const float distance = std::fabs(direction[face / 2]);
  return {(axes.across_sign * direction[axes.across] / distance + 1) / 2,
          (axes.down_sign * direction[axes.down] / distance + 1) / 2, 0};
}

// How far a step in the direction moves that position.
inline Vector step_on(int face, const Vector& direction, const Vector& step) {
  const Vector from = position_on(face, direction);
  const Vector to = position_on(face, {direction[0] + step[0], direction[1] + step[1], direction[2] + step[2]});
  return {to[0] - from[0], to[1] - from[1], 0};
}

// In a seamless cubemap, the texel beyond a face's edge is on the next face.
inline Index around_cube(const Index& texel, i64 size) {
  const int face = texel[2] % 6;
  const CubeFace& axes = CUBE_FACES[face];
  Vector direction;
  direction[face / 2] = face % 2 ? -size : size;
  direction[axes.across] = axes.across_sign * (2 * texel[0] + 1 - size);
  direction[axes.down] = axes.down_sign * (2 * texel[1] + 1 - size);
  const int next = face_of(direction);
  const Vector position = position_on(next, direction);
  const auto index = [&](float unit) { return std::clamp<i64>(unit * size, 0, size - 1); };
  return {index(position[0]), index(position[1]), texel[2] - face + next};
}

inline u64 address_of(const Texture& texture, const TextureLevel& level, const Index& texel) {
  return level.address + (texel[2] * level.extent[1] + texel[1]) * level.pitch + texel[0] * texture.texel_bytes();
}

[[gnu::noinline]] inline u64 address_outside(const Texture& texture, const TextureLevel& level, Index texel) {
  for (int axis = 0; axis < 3; axis++) {
    const i64 size = level.extent[axis];
    i64& index = texel[axis];
    if (index >= 0 && index < size) continue;
    if (texture.is_seamless) return address_of(texture, level, around_cube(texel, size));
    const auto in_two_periods = [&] { return (index % (2 * size) + 2 * size) % (2 * size); };
    switch (texture.edges[axis]) {
      case TextureEdge::WRAP:
        index = in_two_periods() % size;
        break;
      case TextureEdge::MIRROR:
        index = std::min(in_two_periods(), 2 * size - 1 - in_two_periods());
        break;
      case TextureEdge::CLAMP:
        index = index < 0 ? 0 : size - 1;
        break;
      case TextureEdge::BORDER:
        return BORDER;
    }
  }
  return address_of(texture, level, texel);
}

// For an index that may be outside the texture.
inline u64 address_by_edges(const Texture& texture, const TextureLevel& level, const Index& texel) {
  const auto is_inside = [&](int axis) { return u64(texel[axis]) < level.extent[axis]; };
  return is_inside(0) && is_inside(1) && is_inside(2) ? address_of(texture, level, texel)
                                                      : address_outside(texture, level, texel);
}

// A coordinate in fixed point, with this many bits after the point. One from 0 to 1 is cut to them before it is scaled.
constexpr int POINT = 21;

inline i64 in_texels(const Texture& texture, const TextureLevel& level, const Spot& spot, int axis) {
  constexpr float FARTHEST = 1 << 24;  // Every float beyond it is even, and so wraps and mirrors alike.
  const float given = spot.position[axis];
  const double scaled = double(std::isnan(given) ? 0 : std::clamp(given, -FARTHEST, FARTHEST)) * (1 << POINT);
  const i64 floored = i64(scaled) - (scaled < i64(scaled));
  return floored * (texture.has_unit_coordinates ? level.extent[axis] : 1) + spot.offset[axis] * (1 << POINT);
}

// The first of the texels that linear filtering blends, and how far the spot is from its centre along each axis.
struct Between {
  Index first;
  int fraction[3];
};

inline Between texels_around(const Texture& texture, const TextureLevel& level, const Spot& spot) {
  Between between{{0, 0, spot.slice}, {}};
  for (int axis = 0; axis < spot.axes; axis++) {
    const i64 from_centre = in_texels(texture, level, spot, axis) - (1 << POINT) / 2;
    const i64 rounded = (from_centre + (1 << POINT) / WHOLE / 2) >> (POINT - 8);
    between.first[axis] = rounded >> 8;
    between.fraction[axis] = rounded & (WHOLE - 1);
  }
  return between;
}

// Between a clamped edge and its repeat, all the weight is the edge's. That shows in how the weights are rounded.
inline void settle_on_edges(const Texture& texture, const TextureLevel& level, int axes, Between& between) {
  for (int axis = 0; axis < axes && !texture.is_seamless; axis++) {
    const i64 first = between.first[axis];
    if (texture.edges[axis] == TextureEdge::CLAMP && (first < 0 || first >= i64(level.extent[axis]) - 1))
      between.fraction[axis] = 0;
  }
}

inline u32 part_of(u32 weight, u32 fraction) { return (weight * fraction + WHOLE / 2) / WHOLE; }

inline void add_nearest(const Texture& texture, const TextureLevel& level, const Spot& spot, int weight,
                        Footprint& footprint) {
  Index texel{0, 0, spot.slice};
  for (int axis = 0; axis < spot.axes; axis++) {
    texel[axis] = in_texels(texture, level, spot, axis) >> POINT;
    if (is_cube(texture.shape)) texel[axis] = std::clamp<i64>(texel[axis], 0, level.extent[axis] - 1);
  }
  footprint.add(address_by_edges(texture, level, texel), weight);
}

// A cube has no texel past a corner. The three that meet there share its weight.
[[gnu::noinline]] inline void add_corner(const Texture& texture, const TextureLevel& level, const Index& texel,
                                         int weight, Footprint& footprint) {
  const i64 last = level.extent[0] - 1, x = std::clamp<i64>(texel[0], 0, last), y = std::clamp<i64>(texel[1], 0, last);
  const int third = (weight + 1) / 3;
  footprint.add(address_by_edges(texture, level, {x, y, texel[2]}), weight - 2 * third);
  footprint.add(address_by_edges(texture, level, {texel[0], y, texel[2]}), third);
  footprint.add(address_by_edges(texture, level, {x, texel[1], texel[2]}), third);
}

// The weight is split along z, then x, then y. Each part is a whole number, and together they lose nothing.
inline void add_blend(const Texture& texture, const TextureLevel& level, const Spot& spot, int weight,
                      Footprint& footprint) {
  Between between = texels_around(texture, level, spot);
  settle_on_edges(texture, level, spot.axes, between);
  const auto add = [&](int x, int y, int z, int part) {
    if (!part) return;
    const Index texel{between.first[0] + x, between.first[1] + y, between.first[2] + z};
    if (texture.is_seamless && u64(texel[0]) >= level.extent[0] && u64(texel[1]) >= level.extent[1])
      return add_corner(texture, level, texel, part, footprint);
    footprint.add(address_by_edges(texture, level, texel), part);
  };
  const int far = part_of(weight, between.fraction[2]);
  for (int z = 0; z <= (far > 0); z++) {
    const int slice = z ? far : weight - far;
    const int right = part_of(slice, between.fraction[0]), left = slice - right;
    const int upper_left = part_of(left, WHOLE - between.fraction[1]);
    const int lower_right = part_of(right, between.fraction[1]);
    add(0, 0, z, upper_left);
    add(1, 0, z, right - lower_right);
    add(0, 1, z, left - upper_left);
    add(1, 1, z, lower_right);
    footprint.square++;
  }
}

// `detail` is the mipmap level that is asked for, which need not be whole.
[[gnu::flatten]] inline void find_footprint(const Texture& texture, const Spot& spot, float detail,
                                            Footprint& footprint) {
  const auto add_level = [&](int number, int weight) {
    if (texture.is_filtered) return add_blend(texture, texture.levels[number], spot, weight, footprint);
    add_nearest(texture, texture.levels[number], spot, weight, footprint);
  };
  if (texture.level_count == 1) return add_level(0, WHOLE);
  const float allowed = std::fmin(std::fmax(detail, texture.lowest_level), texture.highest_level);
  const int level = WHOLE * std::fmin(std::fmax(allowed, 0.f), texture.level_count - 1.f);
  if (!texture.blends_levels) return add_level((level + WHOLE / 2) / WHOLE, WHOLE);
  add_level(level / WHOLE, WHOLE - level % WHOLE);
  if (level % WHOLE) add_level(level / WHOLE + 1, level % WHOLE);
}

// The level at which the longer of two steps is one texel. A GPU only estimates their lengths.
inline float detail_for(const Texture& texture, const Spot& spot, const Vector (&steps)[2]) {
  float longest = 0;
  for (const Vector& step : steps) {
    float squared = 0;
    for (int axis = 0; axis < spot.axes; axis++) squared += std::pow(step[axis] * texture.levels[0].extent[axis], 2);
    longest = std::fmax(longest, squared);
  }
  return std::log2(longest) / 2;
}

}  // namespace texturing
