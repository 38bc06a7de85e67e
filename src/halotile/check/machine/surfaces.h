// Loads and stores through a surface. They convert nothing, and their x counts bytes.
#pragma once
#include "texture_objects.h"

namespace texturing {

[[gnu::noinline]] inline void report_surface_overrun(Machine& machine, Thread& thread, const Instruction& in,
                                                     const Texture& surface, const Index& at, int axis) {
  const char* const verb = TextureAction(in.mode) == TextureAction::STORE ? "writes" : "reads";
  const char* const names[] = {"x", "y", surface.shape == TextureShape::VOLUME ? "z" : "layer"};
  const u32 limit = surface.levels[0].extent[axis] * (axis ? 1 : surface.texel_bytes());
  const char* const units[] = {" bytes in a row", " rows", " slices"};
  machine.complain(thread, in, "out-of-bounds",
                   std::string(verb) + " a surface at " + names[axis] + " = " + std::to_string(at[axis]) +
                       ", but it has " + std::to_string(limit) + units[axis] +
                       "; cudaBoundaryModeTrap ends the kernel");
}

// The address of an access of `size` bytes, or BORDER if it is to be skipped.
inline u64 surface_address(Machine& machine, Thread& thread, const Instruction& in, const Texture& surface, i64 size) {
  const TextureLevel& level = surface.levels[0];
  const i32 slice = shape_asked(in) == TextureShape::VOLUME ? in.e : machine.list(in)[in.count + LAYER];
  const i32 operands[] = {in.b, in.c, slice};
  Index at;
  for (int axis = 0; axis < 3; axis++) {
    at[axis] = i32(machine.use(thread, in, operands[axis], Event::UNDEFINED_ADDRESS));
    if (machine.cell(thread, operands[axis]).origin) return BORDER;
  }
  if (shape_asked(in) != TextureShape::VOLUME) at[2] = u32(at[2]);  // A layer has no sign.
  if (at[0] % size) {
    machine.complain(thread, in, "misaligned",
                     "uses a surface at x = " + std::to_string(at[0]) + " for " + std::to_string(size) +
                         " bytes; x counts bytes, so multiply it by the element's size");
    return BORDER;
  }
  const i64 row_bytes = i64(level.extent[0]) * surface.texel_bytes();
  const Index last{(row_bytes / size - 1) * size, level.extent[1] - 1, level.extent[2] - 1};
  const SurfaceEdge edge = SurfaceEdge(detail_asked(in));
  for (int axis = 0; axis < 3; axis++) {
    if (at[axis] >= 0 && at[axis] <= last[axis]) continue;
    if (edge == SurfaceEdge::TRAP) report_surface_overrun(machine, thread, in, surface, at, axis);
    if (edge != SurfaceEdge::CLAMP || last[axis] < 0) return BORDER;
    at[axis] = std::clamp<i64>(at[axis], 0, last[axis]);
  }
  return address_of(surface, level, {0, at[1], at[2]}) + at[0];
}

inline void use_surface(Machine& machine, Thread& thread, const Instruction& in, bool writes) {
  const int size = width(in.type) / 8, total = size * in.count;
  const Texture* surface = object_named(machine, thread, in, true);
  const bool is_usable = surface && has_shape(machine, thread, in, *surface);
  const u64 address = is_usable ? surface_address(machine, thread, in, *surface, total) : BORDER;
  const Place place = address == BORDER ? Place{} : locate(machine, thread, in, address, total, 1, writes);
  const i32* values = machine.list(in);
  bool changed = false;
  for (int i = 0; i < in.count; i++) {
    if (!writes) {
      machine.set(thread, values[i], loaded(in, read_cell(machine, thread, in, place, i * size, size)));
    } else if (place.data) {
      changed |= write_cell(machine, thread, in, place, i * size, size, machine.cell(thread, values[i]));
    }
  }
  record(machine, thread, in, place, total, writes, changed);
}

}  // namespace texturing
