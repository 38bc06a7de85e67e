// Numbered pieces of work, and where each one lies in the arrays of a normalized correlation.
#pragma once
#include "ops/common/indexing.cuh"

namespace halotile::pearson {

constexpr int MAX_GRID_AXES = 18;

// Offsets, in elements. A kernel ignores those that it has no use for.
struct Place {
  i64 source, target, sums, core, peak, doubt;
  i64 position, row, filter;  // On the axes that the kernel slides along and down, and among the templates.
};

struct GridAxis {
  i64 extent;
  Place step;
};

struct Grid {
  i64 size;
  int rank;
  Place origin;
  GridAxis axis[MAX_GRID_AXES];  // Fastest first.

  HT_INLINE Place at(i64 index) const {
    Place place = origin;
#pragma unroll 1
    for (int a = 0; a < rank; a++) {
      const Place& step = axis[a].step;
      const i64 i = a + 1 < rank ? pop(index, axis[a].extent) : index;
      place.source += i * step.source, place.target += i * step.target, place.sums += i * step.sums;
      place.core += i * step.core, place.peak += i * step.peak, place.doubt += i * step.doubt;
      place.position += i * step.position, place.row += i * step.row, place.filter += i * step.filter;
    }
    return place;
  }
};

// Evenly spaced elements, one after another. Counting in bytes makes each address one addition.
template <typename T>
struct Walk {
  T* at;
  i64 bytes;

  HT_INLINE Walk(T* first, i64 step) : at(first), bytes(step * i64(sizeof(T))) {}

  HT_INLINE T* next() {
    T* const own = at;
    at = (T*)((const char*)at + bytes);
    return own;
  }
  HT_INLINE auto read_if(bool is_wanted) {
    const T* const own = next();
    return is_wanted ? *own : T{};
  }
  HT_INLINE void write_if(bool is_wanted, T value) {
    T* const own = next();
    if (is_wanted) *own = value;
  }
};

HT_INLINE i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

}  // namespace halotile::pearson
