// The machine: its memory, and the launch under way.
#pragma once
#include <memory>
#include <string>
#include <unordered_map>

#include "addresses.h"
#include "child_queue.h"
#include "launches.h"
#include "meter.h"
#include "texture_table.h"
#include "threads.h"
#include "undo.h"

// A location that threads synchronise through, or a named barrier.
struct SyncFlag {
  u32 number = 0, releases = 0;
  Knowledge known;
};

struct Release {
  u32 time, flag, sequence;
  Horizon horizon;
  u32 thread, site, barrier_time;  // For hints.
};

// The words that a launch read while another thread wrote them.
struct RacingReads {
  static constexpr size_t MOST = 1 << 18;
  static constexpr u64 MANY_WRITERS = ~0ull;
  std::map<std::tuple<u32, u32, u64>, u64> writers;  // By the read's site, the label and the word.
};

class Provenance;

struct Machine {
  std::deque<Object> objects;
  std::vector<Object*> by_slot;
  std::deque<u32> free_slots;
  std::map<u64, Object*> host_visible;
  Origins origins;
  Log log;
  std::string output;
  std::vector<std::string> texts;
  TextureTable textures;
  ChildQueue children;
  std::shared_ptr<Provenance> provenance;  // Only in a run that follows values to their sources.
  u32 next_serial = 1, heap_label = 0;
  u64 heap_bytes = 0, heap_limit = 0;
  u64 instructions = 0, steps = 0;  // Counted for each lane, and once for lanes that run together.
  u64 toll = 0;  // What a slow instruction has just cost, in instructions. It shortens the warp's turn.

  std::vector<PastLaunch> launches;  // In order. The last is the one under way.

  Program* program = nullptr;
  LaunchConfig config{};
  std::vector<u8> parameters;
  std::vector<Register> constants;
  std::vector<u32> flag_sites;      // Sorted: where a thread looks at a lock or a flag.
  std::vector<Serials> concurrent;  // The earlier launches that nothing orders before this one.
  u32 first_serial = 0;
  u32 oldest_unordered = 0;  // Every block with a lower serial happens before this launch.
  u64 blocks_started = 0, blocks_finished = 0, stalls = 0;
  std::deque<std::unique_ptr<Block>> resident, spare;
  std::map<std::pair<u64, u32>, SyncFlag> flags;           // By address and block, with block 0 for the device.
  std::unordered_map<u32, std::vector<Release>> releases;  // By block, in order of time.
  std::vector<u32> touched;                                // The slots of the global objects that it has used.
  std::array<std::pair<i64, i64>, 256> visits{};           // The last two offsets of loads and stores, for prefetching.
  Undo undo;
  std::unique_ptr<Meter> meter;  // Only in a launch that MEASURES.
  RacingReads racing_reads;
  bool stopped = false;
  Observation last_stop{};    // Why. By default, a bad access.
  bool is_repeatable = true;  // False once the launch has an effect, or an input, that is not in global memory.
  bool used_flags = false;    // Whether its threads synchronised through memory.
  bool has_guessed = false;   // Whether any of them did.

  Register& register_of(Warp& warp, const Frame& frame, i32 operand) {
    return operand < 0 ? constants.end()[operand] : warp.registers[frame.registers + operand];
  }
  static const Frame& frame_of(const Thread& thread) { return *thread.warp->frame[thread.lane()]; }
  Cell cell(Thread& thread, i32 operand) {
    return register_of(*thread.warp, frame_of(thread), operand).get(thread.lane());
  }
  void set(Thread& thread, i32 operand, const Cell& value) {
    register_of(*thread.warp, frame_of(thread), operand).set(thread.lane(), value);
  }
  const i32* list(const Instruction& in) const { return program->lists.data() + in.list; }
  const Instruction& waiting_at(const Thread& thread) const {
    return program->code[thread.warp->pc[thread.lane()] - 1];
  }

  static u32 site(const Thread& thread, const Instruction& in) { return in.site ? in.site : frame_of(thread).site; }
  Actor actor(const Thread& thread, const Instruction& in, u32 manner = 0) const {
    return {config.number, site(thread, in), i64(thread.block->number), thread.index, manner};
  }
  Actor actor(const Stamp& access) const {
    const auto is_not_later = [&](const PastLaunch& launch) { return launch.first_serial <= access.block; };
    const PastLaunch& launch = std::partition_point(launches.begin(), launches.end(), is_not_later)[-1];
    const i64 block = launch.config.block_number(access.block - launch.first_serial);
    return {launch.config.number, access.site, block, access.thread, access.manner};
  }

  void note_use(Object& object, bool writes) {
    const u32 marks = writes ? WAS_WRITTEN | WRITTEN_NOW : WAS_READ | READ_NOW;
    if ((object.flags & marks) == marks) return;
    if (!(object.flags & (READ_NOW | WRITTEN_NOW)) && space_of(object.address) == Space::GLOBAL)
      touched.push_back(object.slot);
    object.flags |= marks;
  }

  // With what left-out work would have written, the thread might not have come this way.
  void note_guess(const Thread& thread) {
    has_guessed = thread.warp->has_thread_state = true;
    thread.warp->threads[thread.lane()].has_guessed = true;
  }

  void observe(Event event, const Thread& thread, const Instruction& in, i64 value = 0) {
    Observation seen{};
    seen.actor = actor(thread, in), seen.value = value, seen.is_guess = has_guessed;
    log.add(event, seen);
  }
  [[gnu::noinline]] void stop(Event event, const Thread& thread, const Instruction& in, i64 value = 0) {
    if (stopped) return;
    observe(event, thread, in, value);
    last_stop.event = i64(event), last_stop.actor = actor(thread, in), last_stop.value = value;
    stopped = true;
  }

  // A finding in words: `text` follows the thread's name. Only the first text at each line is kept.
  void complain(const Thread& thread, const Instruction& in, const std::string& kind, const std::string& text,
                bool is_error = true) {
    const size_t before = log.observations.size();
    observe(is_error ? Event::ERROR_IN_WORDS : Event::WARNING_IN_WORDS, thread, in, texts.size());
    if (log.observations.size() > before) texts.push_back(kind + ":" + text);
  }
  // The run is unjudged, because the kernel uses `what`.
  void give_up(const Thread& thread, const Instruction& in, const std::string& what) {
    texts.push_back(what);
    stop(Event::GAVE_UP, thread, in, texts.size() - 1);
  }

  [[gnu::noinline]] u32 new_origin(const Thread& thread, const Instruction& in, Source source, u32 label = 0,
                                   i64 offset = 0, i64 object_size = 0, i64 size = 0) {
    Observation read{};
    read.actor = actor(thread, in), read.value = i64(source), read.label = label, read.offset = offset,
    read.object_size = object_size, read.size = size;
    return origins.add(read);
  }
  // An unset register is blamed on the first instruction that does more than move it.
  u32 origin_of(const Thread& thread, const Instruction& in, const Cell& value) {
    return value.origin == UNSET_REGISTER ? new_origin(thread, in, Source::REGISTER) : value.origin;
  }
  [[gnu::noinline]] void observe_use(Event event, const Thread& thread, const Instruction& in, const Cell& value) {
    stopped |= bool(config.options & TAINTS_RACES);  // That trial asks only whether any such value is used.
    if (is_left_out(value)) {
      if (event != Event::UNDEFINED_RESULT) note_guess(thread);
      return;
    }
    if (was_stored(value)) return log.add(Event::STORED_VALUE_USED, {});
    Observation seen = origins[origin_of(thread, in, value)];
    seen.other = actor(thread, in), seen.is_guess = has_guessed;
    log.add(event, seen);
  }
  // An operand whose value decides what happens.
  u64 use(Thread& thread, const Instruction& in, i32 operand, Event event = Event::UNDEFINED_ARGUMENT) {
    const Cell& value = cell(thread, operand);
    if (value.origin) observe_use(event, thread, in, value);
    return value.bits;
  }

  // `host_address` is where the program itself sees the memory, if it can. `phase` misaligns the address.
  Object* create_object(u64 size, u8* borrowed, u32 label, u32 object_flags, u64 host_address, u32 phase, u32& slot) {
    // Slots are reused as late as possible, so that a stale pointer still finds its freed object.
    if (by_slot.size() < MAX_OBJECTS) {
      slot = by_slot.size();
      by_slot.push_back(&objects.emplace_back());
    } else {
      if (free_slots.empty()) throw std::bad_alloc();
      slot = free_slots.front();
      free_slots.pop_front();
    }
    Object* object = by_slot[slot];
    *object = Object(host_address ? host_address : make_address(Space::GLOBAL, slot, phase), size, borrowed, label,
                     object_flags);
    object->slot = slot;
    if (host_address) {
      host_visible.erase(host_visible.lower_bound(host_address), host_visible.lower_bound(host_address + size));
      host_visible[host_address] = object;
    }
    return object;
  }
  void free_object(u32 slot) {
    by_slot[slot]->release();
    if (!is_host_address(by_slot[slot]->address)) free_slots.push_back(slot);
  }
};
