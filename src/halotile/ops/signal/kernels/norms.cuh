// The moments of every window along one axis, at a cost for each that does not grow with the taps.
//
// A thread has a run of consecutive windows, and a team has as many runs as make a span no longer than one window:
//
//   |    left    |        core        |   right    |
//   |<-- span -->|                    |<-- span -->|
//   |<------------- taps ------------>|
//
// Window u of the team is the left items from u on, the core, and the first u items on the right. So it is made by
// additions alone, of its own items, about a pivot that all of the team's windows hold. A long core comes as a Part
// from two earlier passes: one makes a Part of each span of the line, and the next slides a window over those.
//
// An item is a sample, or the Part that a pass along another axis made of several. The last pass has whole windows.
#include "ops/signal/kernels/coefficients.cuh"
#include "ops/signal/kernels/crews.cuh"

namespace halotile::pearson {

enum Result {
  MOMENTS,       // A Part for each window.
  SPANS,         // A Part for each team's first window.
  SCALES,        // 1 over each window's norm.
  COEFFICIENTS,  // The sums times those scales, for each template that shares the signal.
};

// Loose items of a core that are read together.
template <int RUN>
constexpr int AT_ONCE = RUN > 2 ? RUN - 1 : 1;

struct Pass {
  Grid crews;
  Place step, next_template;  // To the next item or window of a line, and to the next template of a crew.
  i64 length, taps, first, count;
  i64 in_core;                        // The items that the core's Part stands for, or 0.
  i64 group;                          // The windows that share a peak, or 0 if there are no peaks.
  i64 templates, templates_per_crew;  // A crew starts at the one that its place names.
  double share, samples_per_item;     // `share` is 1 over the taps.
  double least_scatter_over_pivot;    // For a trusted window, as a multiple of the pivot's square.
  int team_bits;
  Doubts doubts;
};

// Keeps a deviation's square within float64. A window that this changes by more than a rounding ends up doubtful.
HT_INLINE double bounded(double deviation) {
  constexpr double SMALL = 0x1p-450, LARGE = 0x1p450;
  return fabs(deviation) > LARGE ? LARGE : deviation != 0 && fabs(deviation) < SMALL ? SMALL : deviation;
}
HT_INLINE Complex<double> bounded(Complex<double> deviation) { return {bounded(deviation.re), bounded(deviation.im)}; }

template <typename C>
struct Pivot {
  using X = typename C::X;
  using Sum = typename C::Sum;
  Sum value;

  static HT_INLINE Sum level_of(const Part<Sum>& part) { return part.mean; }
  static HT_INLINE Sum level_of(X sample) {
    // An infinity must not be bounded.
    return needs_taming<X> && !is_finite(convert<Sum>(sample)) ? not_a_number<Sum>() : convert<Sum>(sample);
  }

  HT_INLINE Sum to(Sum level) const { return needs_taming<X> ? bounded(level - value) : level - value; }
  HT_INLINE Sum deviation(X sample) const { return to(level_of(sample)); }
  HT_INLINE Part<Sum> deviation(const Part<Sum>& part) const { return {to(part.mean), part.variance}; }
};

// Every so many items of a line from some position on, with zeros beyond its ends.
template <typename Item>
struct Reader {
  static constexpr int FAR = 1 << 30;
  Walk<const Item> walk;
  unsigned index, within;  // From the first item that exists.
  int every;

  HT_INLINE Reader(const Item* line, const Pass& g, i64 position, int every)
      : walk(line + position * g.step.source, every * g.step.source), every(every) {
    const int from = clamp_to(-position, 0, FAR);
    index = -from, within = clamp_to(g.length - position, from, FAR) - from;
  }

  HT_INLINE Item next(bool is_wanted = true) {
    const bool exists = index < within;
    index += every;
    return walk.read_if(exists && is_wanted);
  }
};

// Turns the totals of a run into scales, and marks the windows whose sums can't be trusted.
template <typename C, int RUN>
HT_INLINE void find_scales(double (&scales)[RUN], const Totals<typename C::Sum> (&totals)[RUN], typename C::Sum pivot,
                           i64 first_out, int outputs, const Place& place, const int* peaks, unsigned* doubts,
                           const Pass& g) {
  // Squares must stay within float64, and sums and scales within the type that they are kept in.
  constexpr double RANGE = needs_taming<typename C::Y> ? 0x1p800 : 0x1p200;
  double least = fmax(1 / RANGE, square(pivot) * g.least_scatter_over_pivot);
  if (g.group && outputs > 0) {
    i64 first = first_out, last = first_out + outputs - 1;
    pop(first, g.group), pop(last, g.group);
    const double peak = peak_from(max(peaks[place.peak + first], peaks[place.peak + last]));
    least = fmax(least, square(peak * power_of_two(-TRUSTED_BITS)));
  }
  unsigned doubtful = 0;
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    const double scatter = totals[i].scatter(g.share) * g.samples_per_item;
    scales[i] = scale_for(scatter);
    doubtful |= unsigned(scatter != 0 && (scatter < least || scatter > RANGE)) << i;
  }
  g.doubts.mark(doubts, doubtful & ((1 << outputs) - 1),
                [&](int i) { return place.doubt + (first_out + i) * g.step.doubt; });
}

// `target` holds Parts, or scales as the type Kept, or is y. It may be the same array as `sums`. A crew has LANES
// threads along a line, or else lies across lines.
template <typename C, bool FROM_PARTS, Result RESULT, int LANES, int RUN, int THREADS>
__global__ void __launch_bounds__(THREADS)
    slide_moments(const select_t<FROM_PARTS, Part<typename C::Sum>, typename C::X>* __restrict__ source, void* target,
                  const typename C::Kept* sums, const Part<typename C::Sum>* cores, const int* peaks, unsigned* doubts,
                  const __grid_constant__ Pass g) {
  using Sum = typename C::Sum;
  using Item = select_t<FROM_PARTS, Part<Sum>, typename C::X>;
  using Traded = select_t<FROM_PARTS || RESULT == MOMENTS, Part<Sum>, Sum>;
  using Own = select_t<LANES == 0, CrewAcross<RUN, THREADS, Totals<Sum>>, CrewAlong<RUN, THREADS, LANES, Traded>>;
  __shared__ __align__(16) char shared[Own::SHARED_BYTES];
  const int team_size = 1 << g.team_bits, span = team_size * RUN;
  const Own crew(shared, g.team_bits);
  const Place place = g.crews.at(min(crew.number, g.crews.size - 1));
  const int outputs = crew.number < g.crews.size ? min(g.count - place.position, i64(RUN * crew.size)) : 0;
  const int member = crew.member & (team_size - 1);

  source += place.source;
  const i64 lag = g.first + place.position, core_start = lag + (crew.member - member) * RUN + span;
  Reader<Item> from_left(source, g, lag + crew.first_moved(), Own::STEP);
  Reader<Item> from_right(source, g, lag + g.taps + crew.first_moved(), Own::STEP);
  Item left[RUN], right[RUN];
#pragma unroll
  for (int i = 0; i < RUN; i++) left[i] = from_left.next(), right[i] = from_right.next(RESULT != SPANS);

  // A core's mean is the better pivot: one odd item would make the squares of a long window cancel.
  const Part<Sum> core = g.in_core ? cores[place.core] : Part<Sum>{};
  const Item last_on_left = Reader<Item>(source, g, core_start - 1, 1).next();
  const Pivot<C> pivot{g.in_core ? core.mean : Pivot<C>::level_of(last_on_left)};
  Totals<Sum> own_core{{}, member == 0 ? core.variance * g.in_core : 0};
  Reader<Item> from_core(source, g, core_start + g.in_core + member, team_size);
#pragma unroll 1
  for (int due = g.taps - span - g.in_core - member; due > 0; due -= AT_ONCE<RUN> * team_size) {
    Item loose[AT_ONCE<RUN>];
#pragma unroll
    for (int i = 0; i < AT_ONCE<RUN>; i++) loose[i] = from_core.next(i * team_size < due);
#pragma unroll
    for (int i = 0; i < AT_ONCE<RUN>; i++) {
      if (i * team_size < due) own_core.add(pivot.deviation(loose[i]));
    }
  }

  crew.to_runs(left);
  if constexpr (RESULT != SPANS) crew.to_runs(right);
  Totals<Sum> totals[RUN], on_left = own_core, on_right{};
#pragma unroll
  for (int i = RUN - 1; i >= 0; i--) on_left.add(pivot.deviation(left[i])), totals[i] = on_left;
#pragma unroll
  for (int i = 0; i < RUN && RESULT != SPANS; i++) totals[i] += on_right, on_right.add(pivot.deviation(right[i]));
  const Totals<Sum> others = crew.from_others(on_left, on_right + own_core);
#pragma unroll
  for (int i = 0; i < RUN; i++) totals[i] += others;

  const i64 first_moved = place.position + crew.first_moved();
  const auto is_output = [&](int i) { return i * Own::STEP < outputs - crew.first_moved(); };
  const auto put = [&](auto* line, auto value_at) {
    Walk out(line + first_moved * g.step.target, Own::STEP * g.step.target);
#pragma unroll
    for (int i = 0; i < RUN; i++) out.write_if(is_output(i), value_at(i));
  };
  if constexpr (RESULT == MOMENTS || RESULT == SPANS) {
    Part<Sum> parts[RUN], *const line = static_cast<Part<Sum>*>(target) + place.target;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      parts[i] = {pivot.value + totals[i].sum * g.share, totals[i].scatter(g.share) * g.share};
    }
    if constexpr (RESULT == SPANS) {
      if (member == 0 && outputs) *line = parts[0];
    } else {
      crew.from_runs(parts);
      put(line, [&](int i) { return parts[i]; });
    }
  } else {
    using Kept = typename C::Kept;
    double scales[RUN];
    find_scales<C>(scales, totals, pivot.value, place.position + crew.member * RUN,
                   max(min(outputs - crew.member * RUN, RUN), 0), place, peaks, doubts, g);
    crew.from_runs(scales);
    if constexpr (RESULT == SCALES) {
      put(static_cast<Kept*>(target) + place.target, [&](int i) { return convert<Kept>(scales[i]); });
    } else {
      auto* line = static_cast<typename C::Y*>(target) + place.target;
      sums += place.sums + first_moved * g.step.sums;
#pragma unroll 1
      for (int due = min(g.templates - place.filter, g.templates_per_crew); due; due--) {
        Walk from_sums(sums, Own::STEP * g.step.sums);
        Kept found[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++) found[i] = from_sums.read_if(is_output(i));
        put(line, [&](int i) { return coefficient<typename C::Y>(convert<Sum>(found[i]), scales[i]); });
        line += g.next_template.target, sums += g.next_template.sums;
      }
    }
  }
}

}  // namespace halotile::pearson
