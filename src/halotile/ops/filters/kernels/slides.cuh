// A 1-D filter of any length over a staged box. The samples pass through a ring of registers, and the loop is unrolled
// by one *turn* of the ring, so that each is read from shared memory once and is never moved.
#pragma once
#include "ops/filters/kernels/loading.cuh"

namespace halotile {

// The places along a line that hold taps.
struct Comb {
  int lead, spacing, depth;  // The last is one past the last tap.
  unsigned teeth;            // Every spacing-th bit.

  template <typename F>
  HT_INLINE explicit Comb(const Slab<F>& slab)
      : lead(slab.tile.tiles.lead),
        spacing(slab.tile.spacing(COLUMNS)),
        depth(lead + (slab.taps[COLUMNS] - 1) * spacing + 1),
        teeth(slab.tile.tiles.teeth) {}
};

// Along a line, for a wide item. Places with no tap are passed over, since a zero there would spread a NaN.
template <typename Sum, typename Tap>
HT_INLINE void slide_along(Run<Sum> (&sums)[WIDE_RUNS], const Run<Sum>* samples, const Tap* taps, const Comb& comb) {
  constexpr int V = VECTOR<Sum>, STEPS = WIDE_RUNS + 1, RING = STEPS * V;
  Run<Sum> ring[STEPS];
#pragma unroll
  for (int i = 0; i < WIDE_RUNS; i++) ring[i] = samples[i];

  const auto turn = [&](unsigned live, int left, bool is_whole) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      if (!is_whole && step * V >= left) break;
      ring[(step + WIDE_RUNS) % STEPS] = samples[step + WIDE_RUNS];
      const auto weights = reinterpret_cast<const Run<Tap, V>*>(taps)[step];
#pragma unroll
      for (int k = 0; k < V; k++) {
        if (!is_whole && !(live >> (step * V + k) & 1)) continue;
#pragma unroll
        for (int i = 0; i < WIDE_RUNS * V; i++) {
          sums[i / V].at[i % V] += ring[(step * V + k + i) % RING / V].at[(k + i) % V] * weights.at[k];
        }
      }
    }
  };
  int next = comb.lead;
#pragma unroll 1
  for (int left = comb.depth; left > 0; left -= RING, samples += STEPS, taps += RING) {
    const unsigned live = comb.teeth << next & (1u << min(left, RING)) - 1;
    next += __popc(live) * comb.spacing - RING;
    if (live == (1u << RING) - 1) {
      turn(live, left, true);
    } else {
      turn(live, left, false);
    }
  }
}

// Down the rows, for a tall item. The taps are padded to whole turns.
template <typename Sum, typename Tap>
HT_INLINE void slide_down(Run<Sum> (&sums)[TALL_ROWS], const Run<Sum>* samples, int pitch, const Tap* taps, int count) {
  constexpr int V = VECTOR<Sum>;
  Run<Sum> ring[TALL_ROWS];
#pragma unroll
  for (int i = 0; i < TALL_ROWS - 1; i++, samples += pitch) ring[i] = *samples;

  const auto turn = [&](bool is_whole) {
    const auto weights = *reinterpret_cast<const Run<Tap, TALL_ROWS>*>(taps);
#pragma unroll
    for (int k = 0; k < TALL_ROWS; k++, samples += pitch) {
      if (!is_whole && k >= count) break;
      ring[(k + TALL_ROWS - 1) % TALL_ROWS] = *samples;
#pragma unroll
      for (int i = 0; i < TALL_ROWS * V; i++) {
        sums[i / V].at[i % V] += ring[(k + i / V) % TALL_ROWS].at[i % V] * weights.at[k];
      }
    }
  };
#pragma unroll 1
  for (; count >= TALL_ROWS; count -= TALL_ROWS, taps += TALL_ROWS) turn(true);
  if (count) turn(false);
}

}  // namespace halotile
