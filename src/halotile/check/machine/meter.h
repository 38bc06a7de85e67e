// What a launch costs, as measuring.h counts it. costs/readings.py has the same structures.
#pragma once
#include <array>
#include <unordered_map>

#include "addresses.h"
#include "objects.h"

constexpr i64 SECTOR = 32, BANKS = 32, BANK_BYTES = 4;

// The requests that one instruction makes to one variable.
struct Tally {
  i64 space, site, label, writes, size;
  i64 requests, work, least;  // The last two in sectors for global memory, and in passes for shared memory.
  i64 is_indexed;             // For local memory: whether the offset ever differed.
  // The request that wasted most.
  i64 worst_work, worst_least, worst_lanes, worst_offsets[WARP];
  // From a thread's offset to that of its neighbour in x, y and z, or NO_STEP.
  i64 steps[3];
};

constexpr i64 NO_STEP = INT64_MIN;

// How full the warps were at one instruction.
struct Issues {
  i64 count, active_lanes, lanes;
  i64 branch_site;        // Of the branch that idled the others.
  i64 partings, site;     // For a branch: how often lanes parted at it.
  i64 most_when_partial;  // Active lanes.
  i64 partial_warp;       // The only warp with idle lanes, which are its last; or MANY_WARPS; or 0.
};

constexpr i64 MANY_WARPS = -1;

struct Totals {
  i64 sectors_read, sectors_written;  // Each counted once.
  i64 flops;
  // The same, by the unit that runs them. A pair of halves counts once, and tensor operations are scaled to 16 bits.
  i64 single_flops, double_flops, tensor_flops;
};

// The first offsets of one block's threads, from which a tally's steps are taken.
struct FirstOffsets {
  u32 block = 0;
  std::unordered_map<u32, i64> by_thread;
};

// Shared accesses that the assembler joins into one wider instruction, if the address is aligned.
struct Fusion {
  u32 size = 0;    // Of the whole.
  u32 offset = 0;  // Of this part.
  bool is_first = false;
};

struct Meter {
  Totals totals{};
  std::vector<Issues> issues;                // By instruction, as are the next three.
  std::vector<std::vector<u32>> tallies_at;  // Indices of `tallies` and `first_offsets`.
  std::vector<std::array<Fusion, 2>> fusions;
  std::vector<bool> is_increment;
  std::vector<Tally> tallies;
  std::vector<FirstOffsets> first_offsets;
  std::unordered_map<u32, std::vector<bool>> touched[2];  // By whether written, the object's slot and the sector.

  void note_traffic(const Object& object, u64 offset, u64 size, bool writes) {
    if (space_of(object.address) != Space::GLOBAL) return;
    std::vector<bool>& sectors = touched[writes][object.slot];
    if (sectors.empty()) sectors.resize(object.size / SECTOR + 1);
    for (u64 sector = offset / SECTOR; sector * SECTOR < offset + size; sector++) {
      (writes ? totals.sectors_written : totals.sectors_read) += !sectors[sector];
      sectors[sector] = true;
    }
  }
};
