// What one warp's request costs the memory that serves it.
#pragma once
#include <algorithm>

#include "meter.h"

struct Request {
  u32 lanes, size;  // Each lane moves `size` bytes, at an address that is a multiple of that.
  i64 addresses[WARP];
};

struct Price {
  i64 work, least;
};

// The different values of `address / unit` among these lanes, in order. Returns how many there are.
inline int distinct(const Request& request, u32 lanes, i64 unit, i64* values) {
  int count = 0;
  for_each_lane(lanes, [&](int lane) { values[count++] = u64(request.addresses[lane]) / unit; });
  if (!std::is_sorted(values, values + count)) std::sort(values, values + count);
  return std::unique(values, values + count) - values;
}

// Lanes on one unbroken range can do no better, even if it starts in the middle of a sector.
inline Price sectors_of(const Request& request) {
  i64 values[WARP];
  const i64 sectors = distinct(request, request.lanes, SECTOR, values);
  const i64 elements = distinct(request, request.lanes, request.size, values);
  const bool is_unbroken = values[elements - 1] - values[0] == elements - 1;
  const i64 packed = (__builtin_popcount(request.lanes) * request.size + SECTOR - 1) / SECTOR;
  return {sectors, is_unbroken ? sectors : std::min(sectors, packed)};
}

// Whether each lane shares its address with the lane whose number differs in this bit.
inline bool comes_in_pairs(const Request& request, int bit) {
  bool alike = true;
  for_each_lane(request.lanes, [&](int lane) {
    alike &= !(request.lanes >> (lane ^ bit) & 1) || request.addresses[lane] == request.addresses[lane ^ bit];
  });
  return alike;
}

// The banks serve 128 bytes a pass. So wide accesses go a half or a quarter of a warp at a time, or twice as many
// lanes in a load whose lanes come in pairs. Lanes that want the same word share it.
inline Price passes_of(const Request& request, bool may_pair) {
  const i64 unit = std::max<i64>(request.size, BANK_BYTES), slots = BANKS * BANK_BYTES / unit;
  const bool pairs = may_pair && slots < WARP && (comes_in_pairs(request, 1) || comes_in_pairs(request, 2));
  const int together = pairs ? 2 * slots : slots;
  Price price{};
  for (int first = 0; first < WARP; first += together) {
    i64 values[WARP];
    u8 depths[BANKS] = {};
    const int count = distinct(request, request.lanes & low_bits(together) << first, unit, values);
    for (int i = 0; i < count; i++) depths[values[i] % slots]++;
    price.work += *std::max_element(depths, depths + BANKS);
    price.least += count > 0;
  }
  return price;
}

// An atomic takes a pass for each lane in a bank. No layout parts those that want the same word.
inline Price atomic_passes_of(const Request& request) {
  const i64 unit = std::max<i64>(request.size, BANK_BYTES), slots = BANKS * BANK_BYTES / unit;
  Price price{};
  for (int first = 0; first < WARP; first += slots) {
    const u32 lanes = request.lanes & low_bits(slots) << first;
    i64 deepest = 0, most_alike = 0;
    for_each_lane(lanes, [&](int lane) {
      i64 depth = 0, alike = 0;
      for_each_lane(lanes, [&](int other) {
        const i64 apart = request.addresses[other] / unit - request.addresses[lane] / unit;
        depth += apart % slots == 0, alike += apart == 0;
      });
      deepest = std::max(deepest, depth), most_alike = std::max(most_alike, alike);
    });
    price.work += deepest, price.least += most_alike;
  }
  return price;
}

// The atomics that add a constant, and whose result nothing nearby reads. If it is 1, a word's lanes share a pass.
inline std::vector<bool> find_increments(const std::vector<Instruction>& code) {
  constexpr size_t REACH = 64;
  std::vector<bool> is_increment(code.size());
  for (size_t start = 0; start < code.size(); start++) {
    const Instruction& atomic = code[start];
    const bool adds_a_constant = atomic.op == Op::ATOMIC && Combine(atomic.mode) == Combine::ADD && atomic.b < 0;
    if (!adds_a_constant || is_float(atomic.type) || width(atomic.type) != 32) continue;
    bool is_read = false;
    for (size_t at = start + 1; atomic.d && !is_read && at < std::min(code.size(), start + REACH); at++) {
      const Instruction& in = code[at];
      is_read = in.a == atomic.d || in.b == atomic.d || in.c == atomic.d || in.e == atomic.d;
      if (in.d == atomic.d) break;
    }
    is_increment[start] = !is_read;
  }
  return is_increment;
}

// The assembler joins neighbouring loads of shared memory, and stores, which the PTX has apart. For each
// instruction, its place in a whole of 16 bytes and in one of 8, if the rest of that whole is near it. A load of three
// words in four takes the fourth too.
inline std::vector<std::array<Fusion, 2>> find_fusions(const std::vector<Instruction>& code) {
  constexpr size_t REACH = 512;
  std::vector<std::array<Fusion, 2>> fusions(code.size());
  std::vector<bool> is_seen(code.size());
  const auto bytes = [](const Instruction& in) { return u32(in.count * width(in.type) / 8); };
  const auto may_join = [&](const Instruction& in) {
    return (in.op == Op::LOAD || in.op == Op::STORE) && in.space == Space::SHARED &&
           !(in.flags & (STRONG | VOLATILE)) && bytes(in) >= 4 && bytes(in) < 16;
  };
  for (size_t start = 0; start < code.size(); start++) {
    const Instruction& first = code[start];
    if (!may_join(first) || is_seen[start]) continue;

    // The like accesses through the same register, until it changes or the straight code ends.
    std::vector<size_t> alike;
    for (size_t at = start; at < std::min(code.size(), start + REACH); at++) {
      const Instruction& in = code[at];
      if ((in.op >= Op::BRANCH && in.op <= Op::EXIT) || in.op == Op::BARRIER || in.op == Op::WARP_SYNC) break;
      if (in.op == first.op && in.a == first.a && may_join(in)) alike.push_back(at), is_seen[at] = true;
      if (in.d == first.a) break;
    }
    for (const size_t at : alike) {
      for (const u32 size : {16u, 8u}) {
        const u32 offset = code[at].immediate & (size - 1);
        u32 found = 0;
        for (const size_t other : alike) {
          const u64 place = code[other].immediate - (code[at].immediate - offset);
          if (place < size) found |= low_bits(bytes(code[other])) << place;
        }
        const int missing = size - __builtin_popcount(found);
        const bool is_whole = !missing || (first.op == Op::LOAD && size == 16 && missing == 4);
        if (is_whole && size > bytes(code[at])) fusions[at][size == 8] = {size, offset, !(found & low_bits(offset))};
      }
    }
  }
  return fusions;
}
