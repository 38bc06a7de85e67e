// Works the doubtful windows out again, each by a direct sum about its own level and at its own scale.
#pragma once
#include "ops/signal/kernels/coefficients.cuh"

namespace halotile::pearson {

constexpr int MAX_SLIDES = 8;

// An axis that the template slides along.
struct Slide {
  i64 taps, length, first, outputs;
  i64 x_step, tap_step, doubt_step;

  HT_INLINE i64 lag_of(i64 window) const {
    pop(window, doubt_step);
    return first + pop(window, outputs);
  }
};

struct Windows {
  Grid windows, sharers;  // Those of the signals, in the order of their doubts; and the templates that share a signal.
  Slide slide[MAX_SLIDES];  // A team's members take turns along the first.
  i64 taps, lines;          // Of one window.
  int slides, conjugated;
  Doubts doubts;
};

template <typename C>
struct Window {
  using Sum = typename C::Sum;

  const Windows& g;
  const Team team;
  const typename C::X* x;
  const Sum* centred;
  const i64* lag;  // On each slide.

  // Its taps from `from` up to `to` lie within x.
  struct Line {
    i64 sample, tap, from, to;

    HT_INLINE bool has(i64 n) const { return n >= from && n < to; }
  };

  HT_INLINE Line line(i64 number) const {
    Line line{lag[0] * g.slide[0].x_step, 0, -lag[0], g.slide[0].length - lag[0]};
#pragma unroll 1
    for (int a = 1; a < g.slides; a++) {
      const i64 tap = pop(number, g.slide[a].taps), position = lag[a] + tap;
      line.sample += position * g.slide[a].x_step, line.tap += tap * g.slide[a].tap_step;
      if (position < 0 || position >= g.slide[a].length) line.to = line.from;
    }
    return line;
  }

  HT_INLINE Sum widened(typename C::X sample) const { return conjugate(convert<Sum>(sample), g.conjugated); }

  // Gives each sample with the place of its tap.
  template <typename Visit>
  HT_INLINE void each(Visit visit) const {
    constexpr int AT_ONCE = 4;
    const Slide& along = g.slide[0];
    for (i64 number = 0; number < g.lines; number++) {
      const Line own = line(number);
      i64 n = team.member();
      Walk samples(x + own.sample + n * along.x_step, team.size * along.x_step);
      Walk taps(centred + own.tap + n * along.tap_step, team.size * along.tap_step);
      if (own.from <= 0) {
#pragma unroll 1
        for (const i64 end = min(own.to, along.taps) - (AT_ONCE - 1) * team.size; n < end; n += AT_ONCE * team.size) {
#pragma unroll
          for (int i = 0; i < AT_ONCE; i++) visit(widened(*samples.next()), taps.next());
        }
      }
#pragma unroll 1
      for (; n < along.taps; n += team.size) visit(widened(samples.read_if(own.has(n))), taps.next());
    }
  }

  HT_INLINE typename C::Y own_coefficient() const {
    constexpr double TOLERANCE = 64;
    const int exponent = exponent_for<typename C::X>(*this, team);
    const double scale = power_of_two(exponent), share = 1.0 / g.taps;
    const Line first = line(0);
    Moments<Sum> moments{first.has(0) ? widened(x[first.sample]) * scale : Sum{}};
    Sum sum;
    moments.measure(team, share, TOLERANCE, [&](Sum pivot) {
      Totals<Sum> totals{};
      sum = {};
      each([&](Sum sample, const Sum* tap) {
        const Sum deviation = sample * scale - pivot;
        totals.add(deviation), sum += deviation * *tap;
      });
      return totals;
    });
    const double scatter = moments.totals.scatter(share);
    return coefficient<typename C::Y>(team.total(Totals<Sum>{sum}).sum, scale_for(scatter));
  }
};

// A warp takes a unit of windows and one template, with a team for each window. Doubtful units lie together, so
// neighbouring ones go to different warps.
template <typename C>
__global__ void redo_doubtful(const typename C::X* __restrict__ x, const typename C::Sum* __restrict__ centred,
                              typename C::Y* y, const unsigned* doubts, const __grid_constant__ Windows g) {
  if (!Doubts::has_any(doubts)) return;
  const int lane = threadIdx.x % WARP, unit_size = 1 << g.doubts.unit_bits;
  const Team team{WARP / unit_size};
  const i64 warps = i64(gridDim.x) * (blockDim.x / WARP), units = ceil_div(g.windows.size, unit_size);
  for (i64 first = thread_in_grid() / WARP; first < units * g.sharers.size; first += warps * WARP) {
    i64 sharer = first + lane * warps;
    const i64 unit = pop(sharer, units);
    for (unsigned due = __ballot_sync(ALL_LANES, sharer < g.sharers.size && Doubts::has(doubts, unit)); due;
         due &= due - 1) {
      const i64 own = __shfl_sync(ALL_LANES, unit, __ffs(due) - 1) * unit_size + lane / team.size;
      const i64 number = min(own, g.windows.size - 1);
      const Place place = g.windows.at(number), shift = g.sharers.at(__shfl_sync(ALL_LANES, sharer, __ffs(due) - 1));
      const auto* taps = centred + (place.filter + shift.filter) * g.taps;
      i64 lag[MAX_SLIDES];
#pragma unroll 1
      for (int a = 0; a < g.slides; a++) lag[a] = g.slide[a].lag_of(number);
      const auto value = Window<C>{g, team, x + place.source, taps, lag}.own_coefficient();
      if (team.member() == 0 && own == number) y[place.target + shift.target] = value;
    }
  }
}

}  // namespace halotile::pearson
