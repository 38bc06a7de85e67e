// One thread's run of consecutive windows: reading its items, adding them up, and using the norms.
//
// An item is a sample, or the Part that a pass along another axis made of several.
#pragma once
#include "ops/signal/kernels/coefficients.cuh"

namespace halotile::pearson {

constexpr int LONGEST_RUN = 8;  // A run is the longest power of two within this and the taps.

// Window j, for j below `count`, has the `taps` items from `first + j` on.
struct Line {
  i64 length, taps, first, count;
  double share;  // 1 over the taps.
};

struct Pass {
  Grid crews;
  Place step, next_template;  // To the next item or window of a line, and to the next template of a crew.
  Line line;
  i64 in_core;                        // The items that the core's Part stands for, or 0.
  i64 group;                          // The windows that share a peak, or 0 if there are no peaks.
  i64 templates, templates_per_crew;  // A crew starts at the one that its place names.
  double samples_per_item;
  double least_scatter_over_pivot;  // For a trusted window, as a multiple of the pivot's square.
  int team_bits;
  Doubts doubts;
};

template <typename C, bool FROM_PARTS>
using item_t = select_t<FROM_PARTS, Part<typename C::Sum>, typename C::X>;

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

  HT_INLINE Reader(const Item* line, i64 length, i64 step, i64 position, int every = 1)
      : walk(line + position * step, every * step), every(every) {
    const int from = clamp_to(-position, 0, FAR);
    index = -from, within = clamp_to(length - position, from, FAR) - from;
  }

  HT_INLINE Item next(bool is_wanted = true) {
    const bool exists = index < within;
    index += every;
    return walk.read_if(exists && is_wanted);
  }
};

// Window i is the left items from i on, a core, and the first i items on the right. So it is made by additions alone,
// of its own items.
template <typename C, int RUN>
struct Run {
  using Sum = typename C::Sum;
  Pivot<C> pivot;  // A level that every window of the run holds.
  Totals<Sum> core = {}, on_right = {}, windows[RUN];

  // Takes an item from the reader for each `every` that are due. Under 2 RUN taps, that is one batch.
  template <typename Items>
  HT_INLINE void add_to_core(Items items, int due, int every = 1) {
    constexpr int AT_ONCE = RUN > 1 ? RUN - 1 : 1;
#pragma unroll 1
    for (; due > 0; due -= AT_ONCE * every) {
      decltype(items.next()) loose[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) loose[i] = items.next(i * every < due);
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) {
        if (i * every < due) core.add(pivot.deviation(loose[i]));
      }
      if constexpr (RUN < LONGEST_RUN) break;
    }
  }

  template <typename Item>
  HT_INLINE void add_sides(const Item (&left)[RUN], const Item (&right)[RUN]) {
    Totals<Sum> on_left = core;
#pragma unroll
    for (int i = RUN - 1; i >= 0; i--) on_left.add(pivot.deviation(left[i])), windows[i] = on_left;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      if (i) windows[i] += on_right;
      on_right.add(pivot.deviation(right[i]));
    }
  }

  HT_INLINE Part<Sum> part(int i, double share) const {
    return {pivot.value + windows[i].sum * share, windows[i].scatter(share) * share};
  }

  // For whole windows, of which `outputs` exist. Marks those whose sums can't be trusted.
  HT_INLINE void find_scales(double* scales, i64 first_out, int outputs, const Place& place, const int* peaks,
                             unsigned* doubts, const Pass& g) const {
    // Squares must stay within float64, and sums and scales within the type that they are kept in.
    constexpr double RANGE = is_same<real_t<typename C::Y>, double> ? 0x1p800 : 0x1p200;
    outputs = max(min(outputs, RUN), 0);
    double least = fmax(1 / RANGE, square(pivot.value) * g.least_scatter_over_pivot);
    if (g.group && outputs) {
      i64 first = first_out, last = first_out + outputs - 1;
      pop(first, g.group), pop(last, g.group);
      const double peak = peak_from(max(peaks[place.peak + first], peaks[place.peak + last]));
      least = fmax(least, square(peak * power_of_two(-TRUSTED_BITS)));
    }
    unsigned doubtful = 0;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      const double scatter = windows[i].scatter(g.line.share) * g.samples_per_item;
      scales[i] = scale_for(scatter);
      doubtful |= unsigned(scatter != 0 && (scatter < least || scatter > RANGE)) << i;
    }
    g.doubts.mark(doubts, doubtful & ((1 << outputs) - 1),
                  [&](int i) { return place.doubt + (first_out + i) * g.step.doubt; });
  }
};

// The COUNT results that a thread moves: every STEP-th from `first` on, among `outputs` from that one on.
template <int COUNT, int STEP>
struct Results {
  const Pass& g;
  const Place& place;
  i64 first;
  int outputs;

  template <typename T, typename ValueAt>
  HT_INLINE void put(T* target, ValueAt value_at) const {
    Walk out(target + place.target + first * g.step.target, STEP * g.step.target);
#pragma unroll
    for (int i = 0; i < COUNT; i++) out.write_if(i * STEP < outputs, value_at(i));
  }

  // For each of the crew's templates. The two arrays may be one.
  template <typename C>
  HT_INLINE void divide(typename C::Y* y, const typename C::Kept* sums, const double (&scales)[COUNT]) const {
    sums += place.sums + first * g.step.sums;
#pragma unroll 1
    for (int due = min(g.templates - place.filter, g.templates_per_crew); due; due--) {
      Walk from_sums(sums, STEP * g.step.sums);
      typename C::Kept found[COUNT];
#pragma unroll
      for (int i = 0; i < COUNT; i++) found[i] = from_sums.read_if(i * STEP < outputs);
      put(y, [&](int i) { return coefficient<typename C::Y>(convert<typename C::Sum>(found[i]), scales[i]); });
      y += g.next_template.target, sums += g.next_template.sums;
    }
  }
};

}  // namespace halotile::pearson
