// What texture and surface instructions share: their operands, and the checks of the object that they name.
#pragma once
#include "memory.h"
#include "texture_footprint.h"

namespace texturing {

// `a` is the handle, and `b`, `c` and `e` are x, y and z. The list starts with `count` results, or values to store.
// These follow them, as far as the instruction has them.
enum Operand : int { LAYER = 0, OFFSETS = 1, DETAIL = 4 };
constexpr u32 HAS_OFFSETS = HIGH;  // A flag. Without it, they are 0.

inline TextureShape shape_asked(const Instruction& in) { return TextureShape(in.immediate & 0xff); }
inline int detail_asked(const Instruction& in) { return in.immediate >> 8; }

inline const char* name_of(TextureShape shape) {
  static const char* const NAMES[] = {"linear memory", "1-D",         "2-D",       "3-D",
                                      "layered 1-D",   "layered 2-D", "a cubemap", "a layered cubemap"};
  return NAMES[int(shape)];
}

[[gnu::noinline]] inline void refuse_handle(Machine& machine, Thread& thread, const Instruction& in, u64 handle,
                                            bool as_surface) {
  const std::string wanted = as_surface ? "surface" : "texture";
  std::string text = "uses a " + wanted + " object that ";
  if (handle - 1 >= machine.textures.objects.size()) {
    text += handle ? "was never created" : "is 0: it was never created, or its creation failed";
  } else if (machine.textures.objects[handle - 1].is_destroyed) {
    text += "has been destroyed";
  } else {
    text += as_surface ? "was created as a texture" : "was created as a surface";
  }
  machine.complain(thread, in, "invalid-pointer", text);
}

// Null after a fault, and the instruction is then skipped.
inline const Texture* object_named(Machine& machine, Thread& thread, const Instruction& in, bool as_surface) {
  const Cell handle = machine.cell(thread, in.a);
  if (handle.origin) return machine.use(thread, in, in.a, Event::UNDEFINED_ADDRESS), nullptr;
  const std::vector<Texture>& objects = machine.textures.objects;
  const Texture* object = handle.bits - 1 < objects.size() ? &objects[handle.bits - 1] : nullptr;
  if (object && !object->is_destroyed && object->is_surface == as_surface) return object;
  return refuse_handle(machine, thread, in, handle.bits, as_surface), nullptr;
}

// For an instruction of another shape than its object. Returns whether it can go ahead all the same.
[[gnu::noinline]] inline bool excuse_shape(Machine& machine, Thread& thread, const Instruction& in,
                                           const Texture& object) {
  const TextureShape asked = shape_asked(in), held = object.shape;
  const auto is_flat = [](TextureShape shape) { return shape == TextureShape::LINE || shape == TextureShape::PLANE; };
  if (is_flat(asked) && is_flat(held)) return true;  // To a GPU, a line is a plane of one row.
  if (object.is_surface && asked == TextureShape::PLANES && is_cube(held)) return true;
  if (held == TextureShape::BUFFER) {
    machine.complain(thread, in, "bad-texture",
                     "samples linear memory, which only tex1Dfetch can read; the others need an array or pitch2D");
    return false;
  }
  // With a single slice there is only one thing that it can mean.
  const bool is_ambiguous = object.levels[0].extent[2] > 1 || is_cube(asked);
  const std::string what = object.is_surface ? "surface" : "texture";
  machine.complain(thread, in, "bad-texture",
                   "uses a " + what + " as " + name_of(asked) + ", but it is " + name_of(held), is_ambiguous);
  return !is_ambiguous;
}

inline bool has_shape(Machine& machine, Thread& thread, const Instruction& in, const Texture& object) {
  const bool is_plain_fetch = object.shape == TextureShape::BUFFER && shape_asked(in) == TextureShape::LINE;
  if (shape_asked(in) == object.shape || (is_plain_fetch && !is_float(in.from))) return true;
  return excuse_shape(machine, thread, in, object);
}

inline u32 answer(const Texture& object, TextureQuery query, u32 level) {
  const u32* extent = object.levels[std::min<u32>(level, object.level_count - 1)].extent;
  const TextureShape shape = object.shape;
  switch (query) {
    case TextureQuery::WIDTH:
      return extent[0];
    case TextureQuery::HEIGHT:
      if (shape == TextureShape::LINES) return extent[2];  // Layers count as the next axis.
      return shape == TextureShape::LINE && object.is_surface ? 0 : extent[1];
    case TextureQuery::DEPTH:
      return shape == TextureShape::VOLUME || shape == TextureShape::PLANES ? extent[2] : 0;
    case TextureQuery::ARRAY_SIZE:
      if (shape == TextureShape::LINES || shape == TextureShape::PLANES) return extent[2];
      return shape == TextureShape::CUBES ? extent[2] / 6 : 0;
    case TextureQuery::NUM_MIPMAP_LEVELS:
      return object.level_count;
    case TextureQuery::NORMALIZED_COORDS:
      return object.has_unit_coordinates;
    case TextureQuery::FILTER_MODE:
      return object.is_filtered;
    default:
      return 0;
  }
}

// `b` is the level.
inline void query(Machine& machine, Thread& thread, const Instruction& in, bool as_surface) {
  const Texture* object = object_named(machine, thread, in, as_surface);
  const u32 level = machine.use(thread, in, in.b);
  machine.set(thread, in.d, defined_cell(object ? answer(*object, TextureQuery(detail_asked(in)), level) : 0));
}

}  // namespace texturing

// Returns the handle.
EXPORT u64 texture_create(Machine* machine, const Texture* texture) {
  machine->textures.generation++;
  machine->textures.objects.push_back(*texture);
  return machine->textures.objects.size();
}

EXPORT void texture_destroy(Machine* machine, u64 handle) {
  machine->textures.generation++;
  machine->textures.objects[handle - 1].is_destroyed = true;
}

EXPORT u64 texture_generation(Machine* machine) { return machine->textures.generation; }
