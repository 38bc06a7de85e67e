// Texture fetches: from the instruction's operands to texels, and from texels to results.
#pragma once
#include "surfaces.h"

namespace texturing {

using Texel = std::array<Cell, 4>;  // A channel that the format lacks is 0.

// Fills in the format's channels, as memory holds them.
[[gnu::flatten, gnu::noinline]] inline void read_texel(Machine& machine, Thread& thread, const Instruction& in,
                                                       const Texture& texture, u64 address, Texel& texel) {
  if (address == BORDER) {
    for (int i = 0; i < texture.channels; i++) texel[i] = defined_cell(texture.border[i]);
    return;
  }
  const Place place = locate(machine, thread, in, address, texture.texel_bytes(), 1, false);
  for (int i = 0; i < texture.channels; i++) {
    texel[i] = read_cell(machine, thread, in, place, i * texture.channel_bytes, texture.channel_bytes);
  }
  record(machine, thread, in, place, texture.texel_bytes(), false);
}

// A channel of 8 or 16 bits, in a texture that gives floats.
[[gnu::noinline]] inline double number_in(const Texture& texture, int channel, u64 bits) {
  const int count = 8 * texture.channel_bytes;
  if (texture.kind == TexelKind::FLOAT) return decode(Type::F16, bits);
  if (texture.kind == TexelKind::SIGNED) return std::max(double(sign_extend(bits, count)) / low_bits(count - 1), -1.0);
  const double unit = double(bits) / low_bits(count);
  if (!texture.is_srgb || channel >= (texture.channels == 4 ? 3 : 1)) return unit;  // Alpha is linear.
  return unit <= 0.04045 ? unit / 12.92 : std::pow((unit + 0.055) / 1.055, 2.4);
}

// One channel of one texel, as 32 bits. If nothing wrote it, this is still only a copy.
inline Cell widened(const Texture& texture, int channel, Cell value) {
  if (texture.channel_bytes == 4) return value;
  if (texture.gives_floats()) {
    value.bits = float_bits(number_in(texture, channel, value.bits));
    if (value.origin) value.undefined = ~0ull;
  } else if (texture.kind == TexelKind::SIGNED) {
    value.bits = sign_extend(value.bits, 8 * texture.channel_bytes);
    value.undefined = sign_extend(value.undefined, 8 * texture.channel_bytes);
  }
  return value;
}

// A blend of integers, which the unit keeps to 16 bits. `sum` is of the weighted texels.
inline double blended_integers(const Texture& texture, i64 sum) {
  const bool are_bytes = texture.channel_bytes == 1;
  if (texture.kind == TexelKind::UNSIGNED) return ((sum * (are_bytes ? 257 : 1) + WHOLE / 2) >> 8) / 65535.0;
  // For bytes, these shifts come near a product with 32767 / (127 * 256).
  const i64 scaled = are_bytes ? sum + (((sum >> 4) + (sum >> 12) + 4) >> 3) : (sum + WHOLE / 2) >> 8;
  return std::max(scaled / 32767.0, -1.0);
}

// In each square, values are cut off 4 bits past the last bit of the largest. A tie in the sum goes away from zero.
inline double blended_floats(const Texture& texture, const Footprint& footprint, const double* values) {
  const int kept_bits = 4 + (texture.channel_bytes == 4 ? 23 : 10);
  double sum = 0;
  for (int start = 0, end = 0; start < footprint.count; start = end) {
    u64 exponent = 0;
    for (; end < footprint.count && footprint.taps[end].square == footprint.taps[start].square; end++)
      exponent = std::max(exponent, bit_cast<u64>(values[end]) >> 52 & 0x7ff);
    const bool is_ordinary = exponent && exponent != 0x7ff;
    const double step = is_ordinary ? bit_cast<double>((exponent - kept_bits) << 52) : 0;
    for (int tap = start; tap < end; tap++)
      sum += footprint.taps[tap].weight * (is_ordinary ? i64(values[tap] / step) * step : values[tap]);
  }
  const double past_ties = sum / WHOLE * (1 + 0x1p-50);
  return texture.channel_bytes == 4 ? past_ties : decode(Type::F16, encode(Type::F16, past_ties));
}

inline double blended(const Texture& texture, const Footprint& footprint, const Texel* texels, int channel) {
  double values[MOST_TAPS], sum = 0;
  for (int tap = 0; tap < footprint.count; tap++) {
    const u64 bits = texels[tap][channel].bits;
    if (texture.channel_bytes == 4) {
      values[tap] = as_float(bits);
    } else if (texture.kind == TexelKind::FLOAT || texture.is_srgb) {
      values[tap] = number_in(texture, channel, bits);
    } else {
      values[tap] = texture.kind == TexelKind::SIGNED ? sign_extend(bits, 8 * texture.channel_bytes) : i64(bits);
    }
    sum += footprint.taps[tap].weight * values[tap];
  }
  if (texture.kind == TexelKind::FLOAT) return blended_floats(texture, footprint, values);
  return texture.is_srgb ? std::floor(sum / WHOLE * 65535 + 0.5) / 65535 : blended_integers(texture, sum);
}

inline void blend(Machine& machine, Thread& thread, const Instruction& in, const Texture& texture,
                  const Footprint& footprint, Texel& result) {
  // Signed bytes are rounded to 16 bits even where the filter takes only one.
  const bool rounds_one = texture.is_filtered && is_float(in.from) && texture.kind == TexelKind::SIGNED;
  if (footprint.count == 1 && !rounds_one) {
    read_texel(machine, thread, in, texture, footprint.taps[0].address, result);
    for (int i = 0; i < texture.channels && texture.channel_bytes < 4; i++) result[i] = widened(texture, i, result[i]);
    return;
  }
  Texel texels[MOST_TAPS];
  for (int tap = 0; tap < footprint.count; tap++) {
    read_texel(machine, thread, in, texture, footprint.taps[tap].address, texels[tap]);
    for (int i = 0; i < texture.channels; i++) {
      if (texels[tap][i].origin) result[i] = {0, texels[tap][i].origin | COMPUTED, 0, ~0ull};
    }
  }
  for (int i = 0; i < texture.channels; i++) result[i].bits = float_bits(blended(texture, footprint, texels, i));
}

// One channel of the four texels that linear filtering would blend, anticlockwise from the lower left.
inline void gather(Machine& machine, Thread& thread, const Instruction& in, const Texture& texture, const Spot& spot,
                   Texel& result) {
  constexpr int CORNERS[4][2] = {{0, 1}, {1, 1}, {1, 0}, {0, 0}};
  const Index first = texels_around(texture, texture.levels[0], spot).first;
  const int channel = detail_asked(in);
  for (int i = 0; i < 4 && channel < texture.channels; i++) {
    const Index corner{first[0] + CORNERS[i][0], first[1] + CORNERS[i][1], first[2]};
    Texel texel;
    read_texel(machine, thread, in, texture, address_by_edges(texture, texture.levels[0], corner), texel);
    result[i] = widened(texture, channel, texel[channel]);
  }
}

// Reads a fetch's operands. A fetch can't fault, so one that nothing wrote only leaves the result without a value.
class Operands {
 public:
  Operands(Machine& machine, Thread& thread, const Instruction& in)
      : machine_(machine), thread_(thread), in_(in), listed_(machine.list(in) + in.count) {}

  u32 origin = 0;

  u32 coordinate(int axis) { return bits(axis == 0 ? in_.b : axis == 1 ? in_.c : in_.e); }
  u32 listed(int index) { return bits(listed_[index]); }
  u32 offset(int axis) { return in_.flags & HAS_OFFSETS ? listed(OFFSETS + axis) : 0; }

 private:
  u32 bits(i32 operand) {
    const Cell value = machine_.cell(thread_, operand);
    if (value.origin) origin = machine_.origin_of(thread_, in_, value) | COMPUTED;
    return value.bits;
  }

  Machine& machine_;
  Thread& thread_;
  const Instruction& in_;
  const i32* listed_;
};

// Whole coordinates name a texel, with no filter and no address mode. Outside the texture they give 0.
inline void fetch_exactly(Machine& machine, Thread& thread, const Instruction& in, const Texture& texture,
                          Operands& operands, Texel& result) {
  u32 number = 0;
  if (TextureAction(in.mode) == TextureAction::FETCH_LEVEL) number = operands.listed(DETAIL);
  const TextureLevel& level = texture.levels[std::min<u32>(number, texture.level_count - 1)];
  Index texel{0, 0, operands.listed(LAYER)};
  for (int axis = 0; axis < 3; axis++) texel[axis] += i32(operands.coordinate(axis) + operands.offset(axis));
  if (operands.origin) return;
  for (int axis = 0; axis < 3; axis++) {
    if (texel[axis] >= 0 && texel[axis] < level.extent[axis]) continue;
    if (texture.edges[axis] == TextureEdge::BORDER) return;
    const std::string text = "fetches texel " + std::to_string(texel[axis]) + " of a texture that has " +
                             std::to_string(level.extent[axis]) + "; real GPUs give 0, whatever the address mode";
    return machine.complain(thread, in, "out-of-bounds", text, false);
  }
  Footprint footprint;
  footprint.add(address_of(texture, level, texel), WHOLE);
  blend(machine, thread, in, texture, footprint, result);
}

inline void sample(Machine& machine, Thread& thread, const Instruction& in, const Texture& texture, Operands& operands,
                   Texel& result) {
  const TextureShape shape = texture.shape;
  const TextureAction action = TextureAction(in.mode);
  Vector given;
  Spot spot;
  for (int axis = 0; axis < 3; axis++) {
    given[axis] = as_float(operands.coordinate(axis));
    spot.offset[axis] = sign_extend(operands.offset(axis), action == TextureAction::GATHER ? 6 : 4);
  }
  const u32 slices = texture.levels[0].extent[2], face = is_cube(shape) ? face_of(given) : 0;
  if (is_cube(shape)) {
    spot.position = position_on(face, given);
    spot.slice = 6 * std::min(operands.listed(LAYER), slices / 6 - 1) + face;
  } else {
    spot.position = given;
    spot.slice = slices > 1 ? std::min(operands.listed(LAYER), slices - 1) : 0;
  }
  // A line is sampled as the top edge of a plane of one row. That only shows where the row above is a border.
  const bool is_line = shape == TextureShape::LINE && texture.edges[1] != TextureEdge::BORDER;
  spot.axes = shape == TextureShape::VOLUME ? 3 : is_line || shape == TextureShape::LINES ? 1 : 2;

  float detail = 0;
  if (action == TextureAction::FETCH_LEVEL) {
    detail = as_float(operands.listed(DETAIL)) + texture.level_bias;
  } else if (action == TextureAction::FETCH_GRADIENT) {
    Vector steps[2];
    for (int i = 0; i < 2; i++) {
      for (int axis = 0; axis < 3; axis++) steps[i][axis] = as_float(operands.listed(DETAIL + 3 * i + axis));
      if (is_cube(shape)) steps[i] = step_on(face, given, steps[i]);
    }
    detail = detail_for(texture, spot, steps) + texture.level_bias;
  }
  if (operands.origin) return;
  if (action == TextureAction::GATHER) return gather(machine, thread, in, texture, spot, result);
  Footprint footprint;
  find_footprint(texture, spot, detail, footprint);
  blend(machine, thread, in, texture, footprint, result);
}

// The instruction's type converts nothing. With channels of 32 bits that may be meant, as a cast of the bits.
[[gnu::noinline]] inline void report_type(Machine& machine, Thread& thread, const Instruction& in,
                                          const Texture& texture) {
  std::string text = texture.gives_floats() ? "fetches an integer from a texture that gives floats"
                                            : "fetches a float from a texture that gives integers";
  text += ", and the bits are not converted";
  if (texture.kind != TexelKind::FLOAT && texture.channel_bytes < 4) text += "; the texture's readMode decides which";
  machine.complain(thread, in, "bad-texture", text, texture.channel_bytes < 4);
}

[[gnu::noinline]] inline void fetch(Machine& machine, Thread& thread, const Instruction& in) {
  Texel result{};
  const Texture* texture = object_named(machine, thread, in, false);
  if (texture && has_shape(machine, thread, in, *texture)) {
    if (is_float(in.type) != texture->gives_floats()) report_type(machine, thread, in, *texture);
    Operands operands(machine, thread, in);
    if (is_float(in.from)) {
      sample(machine, thread, in, *texture, operands, result);
    } else {
      fetch_exactly(machine, thread, in, *texture, operands, result);
    }
    if (operands.origin) result.fill({0, operands.origin, 0, ~0ull});
  }
  const i32* targets = machine.list(in);
  for (int i = 0; i < 4; i++) {
    const Cell& value = result[i];  // A register holds 32 bits sign-extended.
    machine.set(thread, targets[i], {u64(i32(value.bits)), value.origin, 0, u64(i32(value.undefined))});
  }
}

}  // namespace texturing

inline void use_texture(Machine& machine, Thread& thread, const Instruction& in) {
  const TextureAction action = TextureAction(in.mode);
  if (action == TextureAction::LOAD || action == TextureAction::STORE) {
    texturing::use_surface(machine, thread, in, action == TextureAction::STORE);
  } else if (action == TextureAction::QUERY || action == TextureAction::QUERY_SURFACE) {
    texturing::query(machine, thread, in, action == TextureAction::QUERY_SURFACE);
  } else {
    texturing::fetch(machine, thread, in);
  }
}
