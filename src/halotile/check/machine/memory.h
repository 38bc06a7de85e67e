// Loads, stores, atomics and asynchronous copies, with every check on the way.
#pragma once
#include "definedness.h"
#include "races.h"

// The bytes behind an address. `data` is null after a fault, and the access is then skipped.
struct Place {
  u8* data = nullptr;
  u8* defined;   // Null where every byte counts as written.
  u32* origins;  // Indexed by `position / 4`.
  u64 position;
  Object* object;  // Null for memory that no other thread can write.
  i64 offset, size;
  u32 label;
  Space space;
};

[[gnu::noinline]] inline Object* nearest_host_object(Machine& machine, u64 address) {
  constexpr u64 REACH = 1 << 24;  // Each is mapped with at least twice this much empty space around it.
  auto after = machine.host_visible.upper_bound(address + REACH);
  if (after == machine.host_visible.begin()) return nullptr;
  Object* object = std::prev(after)->second;
  return address < object->address + object->size + REACH ? object : nullptr;
}

// Finds the object that an address names, whether or not the address is inside it.
inline bool identify(Machine& machine, Thread& thread, u64 address, Place& place) {
  const u32 index = object_of(address);
  const Program& program = *machine.program;
  Object* object = nullptr;
  place.space = space_of(address);
  if (place.space == Space::GLOBAL) {
    object = is_host_address(address)         ? nearest_host_object(machine, address)
             : index < machine.by_slot.size() ? machine.by_slot[index]
                                              : nullptr;
  } else if (place.space == Space::SHARED) {
    object = index < thread.block->shared.size() ? &thread.block->shared[index] : nullptr;
  } else if (place.space == Space::LOCAL) {
    const u32 depth = index >> LOCALS_SHIFT, which = index & low_bits(LOCALS_SHIFT);
    const Frame* frame = &Machine::frame_of(thread);
    while (frame->depth > depth) frame = frame->caller;
    if (frame->depth != depth || which >= frame->function->locals) return false;
    const Variable& variable = program.locals[frame->function->first_local + which];
    const LocalMemory& local = thread.warp->local;
    const u64 position = u64(thread.lane()) * local.stride + frame->locals + offset_of(address);
    place = {local.data.get() + position,
             local.defined.get() + position,
             local.origins.get(),
             position,
             nullptr,
             offset_of(address) - variable.offset,
             variable.size,
             variable.label,
             Space::LOCAL};
    return true;
  } else if (place.space == Space::PARAM && index < program.parameters.size()) {
    const Variable& variable = program.parameters[index];
    place = {machine.parameters.data() + offset_of(address), nullptr,       nullptr,        0,           nullptr,
             offset_of(address) - variable.offset,           variable.size, variable.label, Space::PARAM};
    return true;
  }
  if (!object) return false;
  const u64 offset = address - object->address;
  place = {object->data + offset,
           object->flags & TRACKED ? object->defined.get() + offset : nullptr,
           object->origins.get(),
           offset,
           object,
           i64(offset),
           i64(object->size),
           object->label,
           place.space};
  return true;
}

[[gnu::noinline]] inline void observe_access(Machine& machine, Thread& thread, const Instruction& in, Event event,
                                             const Place* place, u64 address, u32 size, bool writes, u32 wrap) {
  Observation seen{};
  seen.actor = machine.actor(thread, in, writes ? u32(WRITES) : 0), seen.size = size, seen.value = address;
  seen.is_guess = thread.has_guessed;
  if (place) seen.label = place->label, seen.offset = place->offset, seen.object_size = place->size;
  if (wrap && (event == Event::OUT_OF_BOUNDS || event == Event::WILD_POINTER || event == Event::INDEX_OVERFLOW)) {
    event = Event::INDEX_OVERFLOW;
    seen.other = seen.actor, seen.actor.site = wrap & ~(BY_PRODUCT | DIVIDED);
  }
  machine.log.add(event, seen);
}

inline Place locate(Machine& machine, Thread& thread, const Instruction& in, u64 address, u32 size, u32 alignment,
                    bool writes, u32 wrap = 0) {
  Place place;
  const bool found = identify(machine, thread, address, place);
  const auto fault = [&](Event event) {
    observe_access(machine, thread, in, event, found ? &place : nullptr, address, size, writes, wrap);
    return Place{};
  };
  if (!found) return fault(Event::WILD_POINTER);
  if (place.object && place.object->flags & FREED) return fault(Event::USE_AFTER_FREE);
  const bool is_misaligned = address & (alignment - 1);
  if (place.offset < 0 || place.offset + size > place.size) {
    if (place.object) machine.note_use(*place.object, false);
    const bool starts_inside = place.offset >= 0 && place.offset < place.size;
    return fault(is_misaligned && starts_inside && place.space != Space::LOCAL ? Event::MISALIGNED
                                                                               : Event::OUT_OF_BOUNDS);
  }
  if (in.space == Space::GLOBAL && place.space != Space::GLOBAL && in.op != Op::COPY_ASYNC)
    return fault(Event::WRONG_SPACE);
  if (writes && (place.space == Space::PARAM || (place.object && !(place.object->flags & WRITABLE))))
    return fault(Event::READ_ONLY);
  // These two go ahead, so that the faults that would follow from skipping them don't bury them.
  // A local array that is cast to a vector has only its element's alignment here. Optimised, it has no address.
  const bool only_by_layout = place.space == Space::LOCAL && place.offset % alignment == 0;
  if (is_misaligned) fault(only_by_layout ? Event::MISALIGNED_LOCAL : Event::MISALIGNED);
  if (wrap & BY_PRODUCT) fault(Event::INDEX_OVERFLOW);
  return place;
}

// The generic address in an operand, or false if it is undefined.
inline bool address_in(Machine& machine, Thread& thread, const Instruction& in, const Cell& base, i64 offset,
                       Space space, u64& address) {
  if (base.origin) return machine.observe_use(Event::UNDEFINED_ADDRESS, thread, in, base), false;
  address = space == Space::SHARED ? from_shared_window(base.bits + offset) : base.bits + offset;
  return true;
}

inline Place locate_operand(Machine& machine, Thread& thread, const Instruction& in, u32 size, bool writes,
                            u64& address) {
  const Cell& base = machine.cell(thread, in.a);
  if (!address_in(machine, thread, in, base, in.immediate, in.space, address)) return {};
  return locate(machine, thread, in, address, size, size, writes, in.space == Space::SHARED ? 0 : base.wrap);
}

inline u64 read_bytes(const u8* source, int size) {
  switch (size) {
    case 1:
      return *source;
    case 2: {
      u16 value;
      return std::memcpy(&value, source, 2), value;
    }
    case 4: {
      u32 value;
      return std::memcpy(&value, source, 4), value;
    }
    default: {
      u64 value;
      return std::memcpy(&value, source, 8), value;
    }
  }
}

inline void write_bytes(u8* target, u64 bits, int size) {
  switch (size) {
    case 1:
      *target = bits;
      break;
    case 2:
      std::memcpy(target, &bits, 2);
      break;
    case 4:
      std::memcpy(target, &bits, 4);
      break;
    default:
      std::memcpy(target, &bits, 8);
  }
}

inline Cell read_cell(Machine& machine, Thread& thread, const Instruction& in, const Place& place, int at, int size) {
  if (!place.data) return defined_cell(0);
  Cell value = defined_cell(read_bytes(place.data + at, size));
  if (place.defined && (value.undefined = ~read_bytes(place.defined + at, size) & low_bits(8 * size))) {
    const int first = at + __builtin_ctzll(value.undefined) / 8;
    value.origin = place.origins[(place.position + first) / 4];
    if (!value.origin && place.space == Space::GLOBAL && machine.config.options & FOLLOWS_A_GAP)
      value.origin = LEFT_OUT;
    if (!value.origin)
      value.origin =
          machine.new_origin(thread, in, Source::MEMORY, place.label, place.offset + first, place.size, size);
  }
  return value;
}

// Returns whether the bytes changed. A copy of undefined bits is judged where it is used, perhaps by the host.
inline bool write_cell(Machine& machine, Thread& thread, const Instruction& in, const Place& place, int at, int size,
                       const Cell& value) {
  const u64 mask = low_bits(8 * size);
  u64 undefined = undefined_bits(value) & mask;
  if (place.space == Space::GLOBAL) machine.undo.before_write(*place.object, place.offset + at, size);
  if (undefined) {
    const bool is_result = place.space == Space::GLOBAL && value.origin & COMPUTED && !is_left_out(value);
    // A result may be padding that nothing uses. A library's own stores have no line to warn at.
    const bool can_wait = is_result && place.object->flags & FOLLOWED && Machine::site(thread, in);
    if ((is_result && !can_wait) || (place.object && machine.config.options & TAINTS_RACES)) {
      machine.observe_use(Event::UNDEFINED_RESULT, thread, in, value);
      undefined = 0;
    } else if (place.defined) {
      if (can_wait && !was_stored(value)) machine.observe_use(Event::UNDEFINED_STORE, thread, in, value);
      const u32 origin = can_wait ? STORED | COMPUTED : machine.origin_of(thread, in, value);
      thread.warp->local.has_origins |= place.space == Space::LOCAL;
      for (int i = 0; i < size; i++) {
        if (undefined >> 8 * i & 0xff) place.origins[(place.position + at + i) / 4] = origin;
      }
    }
  }
  bool changed = read_bytes(place.data + at, size) != (value.bits & mask);
  write_bytes(place.data + at, value.bits, size);
  if (place.defined) {
    changed |= read_bytes(place.defined + at, size) != (~undefined & mask);
    write_bytes(place.defined + at, ~undefined, size);
  }
  return changed;
}

inline u32 manner_of(const Instruction& in, bool writes, bool changed) {
  u32 manner = writes ? u32(WRITES) : 0;
  if (in.flags & STRONG) manner |= IS_STRONG;
  if (in.flags & BLOCK_SCOPE) manner |= IN_BLOCK_SCOPE;
  if (in.flags & VOLATILE) manner |= IS_VOLATILE;
  if (in.flags & RETRY) manner |= IS_RETRY;
  if (in.op == Op::ATOMIC && changed && Combine(in.mode) < Combine::EXCH) manner |= IS_ARITHMETIC;
  return manner;
}

inline void record(Machine& machine, Thread& thread, const Instruction& in, const Place& place, u32 size, bool writes,
                   bool changed = true, u32 site = 0) {
  if (!place.data || !place.object) return;
  thread.block->progressed |= writes && changed;
  if (machine.meter) return machine.meter->note_traffic(*place.object, place.offset, size, writes);
  machine.note_use(*place.object, writes);
  if (!(place.object->flags & WRITABLE)) return;
  const Access access{*place.object, size, manner_of(in, writes, changed), site ? site : Machine::site(thread, in),
                      bool(in.flags & NONCOHERENT)};
  RaceCheck(machine, *thread.warp, access, place.offset).add(thread.lane(), place.offset, changed);
}

// A thread that reads the same flag twice and sees no change is waiting for another.
inline void note_poll(Thread& thread, u64 address, u64 value) {
  thread.block->polled = true;
  thread.should_yield |= thread.polled_address == address && thread.polled_value == value;
  thread.polled_address = address, thread.polled_value = value;
}

inline Cell loaded(const Instruction& in, const Cell& value) {
  return {as_register(in, value.bits), value.origin, 0, value.origin ? as_register(in, value.undefined) : 0};
}

// These three take one lane at a time, whatever happens. warp_memory.h has the usual cases of the first two.
[[gnu::noinline]] inline void load(Machine& machine, Thread& thread, const Instruction& in) {
  const int size = width(in.type) / 8;
  const bool is_blind = is_left_out(machine.cell(thread, in.a));
  u64 address;
  const Place place = locate_operand(machine, thread, in, size * in.count, false, address);
  const i32* targets = in.count == 1 ? &in.d : machine.list(in);
  for (int i = 0; i < in.count; i++) {
    Cell value = is_blind ? Cell{0, LEFT_OUT, 0, ~0ull} : read_cell(machine, thread, in, place, i * size, size);
    if (machine.config.options & TAINTS_RACES && place.object &&
        raced_before(machine, thread, in, *place.object, place.offset + i * size, size)) {
      value = {value.bits, machine.new_origin(thread, in, Source::RACING_READ), 0, ~0ull};
    }
    machine.set(thread, targets[i], loaded(in, value));
  }
  record(machine, thread, in, place, size * in.count, false);
  if (in.flags & (STRONG | VOLATILE) && place.data && place.object) {
    acquire_from(machine, thread, in, address);
    note_poll(thread, address, read_bytes(place.data, size));
  }
}

[[gnu::noinline]] inline void store(Machine& machine, Thread& thread, const Instruction& in) {
  const int size = width(in.type) / 8;
  u64 address;
  const Place place = locate_operand(machine, thread, in, size * in.count, true, address);
  if (!place.data) return;
  const i32* sources = in.count == 1 ? &in.b : machine.list(in);
  bool changed = false;
  for (int i = 0; i < in.count; i++)
    changed |= write_cell(machine, thread, in, place, i * size, size, machine.cell(thread, sources[i]));
  if (in.flags & STRONG && place.object) release_to(machine, thread, in, address);
  record(machine, thread, in, place, size * in.count, true, changed);
}

inline void atomic(Machine& machine, Thread& thread, const Instruction& in) {
  const int size = result_width(in) / 8;
  const Combine how = Combine(in.mode);
  u64 address;
  const Place place = locate_operand(machine, thread, in, size, true, address);
  Cell old = read_cell(machine, thread, in, place, 0, size);
  if (place.data) {
    if (place.space == Space::LOCAL) {
      machine.complain(thread, in, "invalid-pointer",
                       "runs an atomic on its own local memory; atomics work only on global and shared memory");
    }
    const bool is_unknown = (is_left_out(old) && how != Combine::EXCH) || is_left_out(machine.cell(thread, in.b));
    if (old.origin && how != Combine::EXCH && !is_left_out(old))
      machine.observe_use(Event::UNDEFINED_RESULT, thread, in, old), old.origin = 0;
    Instruction exact = in;
    if (in.type == Type::F32 && place.space == Space::GLOBAL) exact.flags |= FTZ;
    const u64 value = machine.use(thread, in, in.b, Event::UNDEFINED_RESULT),
              replacement = machine.use(thread, in, in.c, Event::UNDEFINED_RESULT);
    const Cell result{combine(exact, old.bits, value, replacement), is_unknown ? LEFT_OUT : 0, 0, ~0ull};
    const bool changed = write_cell(machine, thread, in, place, 0, size, result);
    if (place.object) {
      acquire_from(machine, thread, in, address, changed && how >= Combine::EXCH);
      record(machine, thread, in, place, size, true, changed);
      if (changed || how != Combine::CAS) release_to(machine, thread, in, address);
      if (!changed) note_poll(thread, address, old.bits);
    }
  }
  machine.set(thread, in.d, loaded(in, old));
}
