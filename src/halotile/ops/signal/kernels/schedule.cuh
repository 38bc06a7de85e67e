// The order in which a launch takes its rows' transforms: row after row, except that rows whose samples are interleaved
// in memory go side by side. They share sectors, which then pass between the cache and the memory only once.
#pragma once
#include "ops/common/indexing.cuh"

namespace halotile {

struct Turn {
  unsigned row, transform;  // Both count from the launch's first.
};

struct Schedule {
  Divisor transforms;       // Of one row.
  Divisor channels, apart;  // So many rows go side by side, and their numbers are so far apart.
  unsigned turns;           // All of the launch's.
  i64 filters_at;           // The offset of the transformed filters in the scratch memory.

  HT_INLINE Turn turn(unsigned index) const {
    const unsigned channel = channels.pop(index), transform = transforms.pop(index), between = apart.pop(index);
    return {(index * channels.value + channel) * apart.value + between, transform};
  }
};

}  // namespace halotile
