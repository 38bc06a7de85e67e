// Two ways to lay threads on lines so that their accesses coalesce.
//
// A crew takes consecutive runs of one line, a run to a thread. It is one team of norms.cuh, or several small ones.
// In memory, a thread moves every STEP-th of the crew's items from first_moved() on.
#pragma once
#include "ops/common/indexing.cuh"

namespace halotile::pearson {

// For teams of neighbouring lanes: the sum of `left` over the later members, and of `right` over the earlier ones.
template <typename T>
HT_INLINE T later_and_earlier(T left, T right, int team_bits) {
  T total{};
#pragma unroll 1
  for (int distance = 1; distance < 1 << team_bits; distance *= 2) {
    const T other_left = left.of_partner(distance), other_right = right.of_partner(distance);
    total += threadIdx.x & distance ? other_right : other_left;
    left += other_left, right += other_right;
  }
  return total;
}

// For a line that is dense in memory. Neighbouring lanes move interleaved items, and trade them for runs through shared
// memory, with a gap after each row of banks.
template <int RUN, int THREADS, int LANES, typename Widest>
struct CrewAlong {
  static constexpr int STEP = LANES, size = LANES;
  static constexpr int BYTES_PER_WARP = round_up(int(sizeof(Widest) * RUN * (WARP + sizeof(Widest) / 4)), 16);
  static constexpr int SHARED_BYTES = THREADS / WARP * BYTES_PER_WARP;
  char* shared;
  i64 number;
  int member, team_bits;

  HT_INLINE CrewAlong(char* of_block, int team_bits)
      : shared(of_block + threadIdx.x / WARP * BYTES_PER_WARP),
        number(i64(blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES),
        member(threadIdx.x % LANES),
        team_bits(team_bits) {}

  HT_INLINE int first_moved() const { return member; }

  template <typename T>
  HT_INLINE void to_runs(T (&values)[RUN]) const {
    trade(values, interleaved(), LANES, threadIdx.x % WARP * RUN, 1);
  }

  template <typename T>
  HT_INLINE void from_runs(T (&values)[RUN]) const {
    trade(values, threadIdx.x % WARP * RUN, 1, interleaved(), LANES);
  }

  template <typename T>
  HT_INLINE T from_others(T left, T right) const {
    return later_and_earlier(left, right, team_bits);
  }

 private:
  static HT_INLINE unsigned interleaved() { return threadIdx.x % WARP / LANES * LANES * RUN + threadIdx.x % LANES; }

  template <typename T>
  HT_INLINE void trade(T (&values)[RUN], unsigned from, int from_step, unsigned to, int to_step) const {
    // A thread's first item and its distances have no bits in common, so their gaps add up.
    const auto with_gaps = [](unsigned i) { return i + i / unsigned(128 / sizeof(T)); };
    T* const cells = reinterpret_cast<T*>(shared);
    if constexpr (RUN > 1) {
#pragma unroll
      for (int i = 0; i < RUN; i++) (cells + with_gaps(from))[with_gaps(i * from_step)] = values[i];
      __syncwarp();
#pragma unroll
      for (int i = 0; i < RUN; i++) values[i] = (cells + with_gaps(to))[with_gaps(i * to_step)];
      __syncwarp();
    }
  }
};

// For lines that lie side by side. Neighbouring lanes have neighbouring lines, so each moves its own run.
template <int RUN, int THREADS, typename Total>
struct CrewAcross {
  static constexpr int STEP = 1, CELLS = THREADS + THREADS / 8, SHARED_BYTES = 2 * CELLS * sizeof(Total);
  Total* cells;
  i64 number;
  int in_block, member, size, team_bits;

  HT_INLINE CrewAcross(char* shared, int team_bits)
      : cells(reinterpret_cast<Total*>(shared)), size(1 << team_bits), team_bits(team_bits) {
    const int crews = THREADS >> team_bits;
    in_block = threadIdx.x & (crews - 1), member = (threadIdx.x << team_bits) / THREADS;
    number = i64(blockIdx.x) * crews + in_block;
  }

  HT_INLINE int first_moved() const { return member * RUN; }

  template <typename T>
  HT_INLINE void to_runs(T (&)[RUN]) const {}

  template <typename T>
  HT_INLINE void from_runs(T (&)[RUN]) const {}

  // Each team meets in neighbouring lanes, through shared memory.
  HT_INLINE Total from_others(Total left, Total right) const {
    if (size == 1) return {};
    const auto cell = [&](int slot) { return cells + slot + (slot >> max(team_bits, 3)); };
    Total *const own = cell((in_block << team_bits) + member), *const met = cell(threadIdx.x);
    own[0] = left, own[CELLS] = right;
    __syncthreads();
    *met = later_and_earlier(met[0], met[CELLS], team_bits);
    __syncthreads();
    return *own;
  }
};

}  // namespace halotile::pearson
