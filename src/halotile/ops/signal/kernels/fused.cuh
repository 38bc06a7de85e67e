// 1-D overlap-save in one kernel: a team transforms a segment, multiplies by the filter's spectrum, and transforms
// back.
//
// A transform's error follows its root mean square, so an output is trusted only if its own window holds a sample
// within a small factor of that. Ordinary data passes a cheap test: each run of samples that a team loads together
// holds such a one, and each window holds a whole run. The few windows that an end of x cuts too short for that are
// looked at one by one. A block that fails the test works in rounds; see rounds.cuh. Integers need none of this.
#pragma once
#include "ops/signal/kernels/rounds.cuh"

namespace halotile {

#define HT_FUSED_PARAMETERS HT_CORRELATION_PARAMETERS, const __grid_constant__ Schedule schedule

// A team for each filter. Spare teams repeat the last one, into spare room.
template <typename C, typename Crew>
__global__ void __launch_bounds__(Crew::THREADS) prepare_filter(HT_FUSED_PARAMETERS) {
  extern __shared__ __align__(16) char shared[];
  if (is_ruled_out<C>(scratch, g)) return;
  const i64 filter = i64(blockIdx.x) * Crew::COLUMNS + Crew::column();
  const Row<C> row(x, h, y, g, row_with_filter(filter, g));
  reinterpret_cast<Filter<C, Crew>*>(scratch + schedule.filters_at)[filter].prepare(row.h, {scratch, g}, shared);
}

// Whether a transform neither overflows nor goes subnormal. A NaN fails.
template <typename Real>
HT_INLINE bool is_moderate(Real energy) {
  return energy > 1e-28f && energy < 1e30f;
}

// Whether every window of this thread's run that lies inside x holds a sample above `threshold`, which it sets.
template <typename C, typename Crew>
HT_INLINE bool is_even(const Segments<C, Crew>& own, Points<typename C::Real>& v, bool is_whole, typename C::Sum level,
                       typename C::Real& threshold) {
  using Own = Segments<C, Crew>;
  using Real = typename C::Real;
  __shared__ typename Crew::template Cells<Real> energies;
  __shared__ typename Crew::template Cells<unsigned> runs;
  Real energy = 0;
#pragma unroll
  for (int k = 0; k < POINTS; k++) energy += v[k].re * v[k].re, energy += v[k].im * v[k].im;
  energy = Crew::sum(energy, energies);
  threshold = fmax(Real(sqrtf(__fdividef(energy, own.outputs + Own::SEGMENTS * (own.taps - 1)))), magnitude(level)) / 4;

  // A long window holds one of the first members' runs, and so the others' need no test.
  const int first_member = Crew::member() / Crew::RUN * Crew::RUN;
  unsigned tested = first_member == 0 || own.taps < Crew::MEMBERS + Crew::RUN ? Own::ALL : 0, loud = 0;
  if (!is_whole) tested = own.existing(first_member) & own.existing(first_member + Crew::RUN - 1);
  if (tested) {
#pragma unroll
    for (int i = 0; i < Own::OWNED; i++) {
      if (magnitude(Own::sample(v, i)) > threshold) loud |= 1u << i;
    }
  }
  loud = Crew::union_of_run(loud, runs);
  return !own.outputs || (!(tested & ~loud) && is_moderate(energy));
}

// With OWN_FILTER each team transforms its filter too, which pays where few transforms share one.
template <typename C, typename Crew, bool OWN_FILTER, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(Crew::THREADS, BLOCKS_PER_SM) overlap_save(HT_FUSED_PARAMETERS) {
  using Own = Segments<C, Crew>;
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  if (is_ruled_out<C>(scratch, g)) return;
  const Own own = Own::of_team(x, h, y, g, schedule);
  const Digits<C> digits(scratch, g);
  auto& filter = filter_of_team<C, Crew, OWN_FILTER>(shared, scratch, g, schedule, own.index);
  if constexpr (OWN_FILTER) {
    filter.prepare(own.row.h, digits, shared);
    __syncthreads();
  }

  const bool is_whole = own.is_whole();
  Points<Real> v;
  own.load(v, is_whole ? Own::ALL : own.existing());
  if constexpr (is_integer<typename C::Y>) {
    digits.of_x.take(v);
    Crew::correlate(v, filter.spectrum, shared);
    own.store(v, own.output_mask(), [&](auto& out, Sum sum) { digits.put(out, sum); });
  } else {
    const Sum level = own.guess_offset();
    const bool can_pass = own.taps >= Own::HOLDS_A_RUN && filter.last_bad < 0;
    Real threshold;
    if (!__syncthreads_and(is_even(own, v, is_whole, level, threshold) && can_pass)) {
      return in_rounds<C, Crew, OWN_FILTER>(x, h, y, scratch, g, schedule);
    }
    if (magnitude(level) > 0) {
      const unsigned needed = own.needed();
#pragma unroll
      for (int i = 0; i < Own::OWNED; i++) {
        if (needed >> i & 1) Own::sample(v, i) += level * Real(-1);
      }
    }
    Crew::correlate(v, filter.spectrum, shared);
    const Sum restored = level * filter.total;
    own.store(v, own.output_mask(), [&](auto& out, Sum sum) { digits.put(out, sum + restored); });
    if (Crew::COLUMNS == 1 && is_whole) return;
    __syncthreads();  // Another thread has stored the output that this one mends.
    if (!is_whole) own.mend_ends(threshold, filter.first_loud, filter.last_loud);
  }
}

}  // namespace halotile
