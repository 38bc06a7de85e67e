// What the machine observed, as numbers. wording.py turns them into sentences.
#pragma once
#include <map>
#include <tuple>

#include "program.h"

enum class Event : u8 {
  OUT_OF_BOUNDS,
  MISALIGNED,
  MISALIGNED_LOCAL,
  INDEX_OVERFLOW,
  WILD_POINTER,
  USE_AFTER_FREE,
  WRONG_SPACE,
  READ_ONLY,
  BAD_FREE,
  UNDEFINED_BRANCH,
  UNDEFINED_ADDRESS,
  UNDEFINED_RESULT,
  UNDEFINED_ARGUMENT,
  UNDEFINED_STORE,
  STORED_VALUE_USED,
  RACE,
  SAME_VALUE_RACE,
  UNFENCED_ACQUIRE,
  UNFENCED_LOCK,
  ORDERED_BY_SHUFFLE,
  VOLATILE_AND_ATOMIC,
  STALE_READ,
  LAUNCH_RACE,
  DIFFERENT_BARRIERS,
  EXIT_BEFORE_BARRIER,
  DEADLOCK,
  NOT_IN_MASK,
  ASSERTION,
  TRAP,
  REMARK,
  BAD_INDEX,
  UNSUPPORTED,
  STACK_OVERFLOW,
  LONG_PRINT,
  ERROR_IN_WORDS,
  WARNING_IN_WORDS,
  GAVE_UP,
};

// Kinds of access.
enum Manner : u32 {
  WRITES = 1 << 0,
  IS_STRONG = 1 << 1,
  IN_BLOCK_SCOPE = 1 << 2,
  IS_VOLATILE = 1 << 3,
  IS_RETRY = 1 << 4,
  IS_ARITHMETIC = 1 << 5,  // An atomic that changed the value, other than by exchanging it.
};

// What would have ordered a race, where the run shows it.
enum class Advice : u8 { NONE, BARRIER_BEFORE_FLAG, FENCE_BEFORE_FLAG, FENCES_AROUND_FLAG };

// Where an undefined value came from, if not from a labelled object.
enum class Source : u8 { MEMORY, REGISTER, ABSENT_LANE, PENDING_COPY, RACING_READ };

struct Actor {
  i64 launch, site, block, thread, manner;
};

struct Observation {
  i64 event, count;
  Actor actor, other;  // For an undefined value: its read, then its use. For a wrap: the wrap, then the access.
  i64 label, offset, size, object_size;
  i64 lowest, highest;      // Over all repeats.
  i64 value;                // By event: an address, a Source, a lane mask, or a text's number.
  i64 advice, advice_site;  // An Advice, and the flag's line.
  i64 is_guess;             // It may follow from work that was left out.
};

class Log {
 public:
  std::vector<Observation> observations;

  [[gnu::noinline]] void add(Event event, Observation seen) {
    const bool symmetric = event >= Event::RACE && event <= Event::LAUNCH_RACE;
    const auto [first, second] = symmetric && seen.other.site < seen.actor.site
                                     ? std::pair(seen.other.site, seen.actor.site)
                                     : std::pair(seen.actor.site, seen.other.site);
    const bool both_write = symmetric && seen.actor.manner & seen.other.manner & WRITES;
    const auto [place, is_new] =
        index_.try_emplace({event, first, second, seen.label, both_write}, observations.size());
    if (is_new) {
      seen.event = i64(event), seen.count = 0, seen.lowest = seen.highest = seen.offset;
      observations.push_back(seen);
    }
    Observation& kept = observations[place->second];
    kept.count++;
    if (!kept.advice) kept.advice = seen.advice, kept.advice_site = seen.advice_site;
    kept.lowest = std::min(kept.lowest, seen.offset), kept.highest = std::max(kept.highest, seen.offset);
  }

  void clear() { observations.clear(), index_.clear(); }

 private:
  std::map<std::tuple<Event, i64, i64, i64, bool>, size_t> index_;
};

// The reads that produced undefined values, numbered from 1. They outlive their launch, as the values do.
class Origins {
 public:
  u32 add(const Observation& read) {
    // Harmless reads (of padding, say) can be endless. Past a quota, a site's last example stands for the rest.
    auto& [count, last] = by_site_[{read.actor.site, read.label}];
    if (count < QUOTA) count++, reads_.push_back(read), last = reads_.size();
    return last;
  }
  const Observation& operator[](u32 origin) const { return reads_[(origin & ~COMPUTED) - 1]; }

 private:
  static constexpr u32 QUOTA = 1 << 14;
  std::vector<Observation> reads_;
  std::map<std::pair<i64, i64>, std::pair<u32, u32>> by_site_;
};
