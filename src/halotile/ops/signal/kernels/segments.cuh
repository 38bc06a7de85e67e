// The stretch of one row that a team of fused.cuh works on: a segment, or two real ones that follow each other.
#pragma once
#include "ops/signal/kernels/spectrum.cuh"

namespace halotile {

// A thread owns 16 samples of each segment. Its sample i, and bit i of its masks, is position(i % 16) of segment i
// / 16.
template <typename C, typename Crew>
struct Segments {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  static constexpr int SEGMENTS = PARTS<Sum>, OWNED = SEGMENTS * POINTS;
  static constexpr int HOLDS_A_RUN = 2 * Crew::RUN - 1;  // So many consecutive samples do, wherever they start.
  static constexpr unsigned ALL = ~0u >> (32 - OWNED);

  Row<C> row;
  i64 index, first_out, lag;  // The row among the launch's, and the first output with its lag.
  int taps, step, outputs;    // `step` outputs are one segment's, and `outputs` the team's.

  static HT_INLINE Segments of_team(const typename C::X* x, const typename C::H* h, typename C::Y* y, const Lags& g,
                                    const Schedule& schedule) {
    const Turn turn = Crew::turn(schedule);
    const int taps = g.taps, step = Crew::SIZE - taps + 1;
    const i64 first_out = i64(turn.transform) * (SEGMENTS * step);
    return {Row<C>(x, h, y, g, g.first_row + turn.row),       turn.row, first_out, g.first + first_out, taps, step,
            clamp_to(g.count - first_out, 0, SEGMENTS * step)};
  }

  static HT_INLINE Sum& sample(Points<Real>& v, int i) { return part_of<Sum>(v[i % POINTS], i / POINTS); }

  // How far sample or output i is from the team's first.
  HT_INLINE int place(int i) const { return i / POINTS * step + Crew::position(i % POINTS); }

  // The places that x has samples for.
  HT_INLINE int from() const { return clamp_to(-lag, 0, 2 * Crew::SIZE); }
  HT_INLINE int to() const { return clamp_to(row.x.length - lag, 0, 2 * Crew::SIZE); }

  HT_INLINE bool is_whole() const {
    return lag >= 0 && outputs == SEGMENTS * step && lag + outputs + taps - 1 <= row.x.length;
  }

  // The mask of a member's samples that come before a place.
  HT_INLINE unsigned before(int end, int member = Crew::member()) const {
    unsigned mask = 0;
#pragma unroll
    for (int part = 0; part < SEGMENTS; part++) mask |= Crew::before(end - part * step, member) << part * POINTS;
    return mask;
  }

  // The samples, or padding, that some output needs.
  HT_INLINE unsigned needed(int member = Crew::member()) const {
    return outputs ? before(outputs + taps - 1, member) & (outputs > step ? ALL : 0xffff) : 0;
  }

  HT_INLINE unsigned existing(int member = Crew::member()) const {
    return needed(member) & before(to(), member) & ~before(from(), member);
  }

  HT_INLINE unsigned output_mask() const {
    return before(outputs) & Crew::before(step) * (SEGMENTS == 2 ? 0x10001 : 1);
  }

  // The samples that are not in the mask become 0.
  HT_INLINE void load(Points<Real>& v, unsigned mask) const {
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = {};
    each_in(mask, v, row.x.start + lag * row.x.step, row.x.step, [&](const typename C::X& element, Sum& value) {
      value = conjugate(convert<Sum>(element), row.x.conjugated);
    });
  }

  // Calls put(output, value).
  template <typename Put>
  HT_INLINE void store(Points<Real>& v, unsigned mask, Put put) const {
    each_in(mask, v, row.y + first_out * row.y_step, row.y_step, put);
  }

  // A level that the samples seem to sit on, or 0. It is taken out before the transform and put back after.
  HT_INLINE Sum guess_offset() const {
    const Sum a = row.x.padded(lag + taps - 1), b = row.x.padded(lag + (outputs + taps - 1) / 2);
    const Sum c = row.x.padded(lag + outputs - 1);
    return magnitude(a - b) + magnitude(b - c) < magnitude(b) / 8 && is_finite(a + c) ? b : Sum{};
  }

  // Sums directly the outputs near the ends of x whose windows miss its samples above `threshold`, or the filter's loud
  // taps.
  HT_INLINE void mend_ends(Real threshold, int first_loud, int last_loud) const {
    const int start = from(), stop = to();
    const int head = min(max(start - min(taps - HOLDS_A_RUN, last_loud), 0), outputs);
    const int tail = max(stop - max(HOLDS_A_RUN - 1, first_loud), head);
#pragma unroll 1
    for (int i = Crew::member(); i < head + max(outputs - tail, 0); i += Crew::MEMBERS) {
      const int j = i < head ? i : i - head + tail, end = min(j + taps, stop);
      int n = start - j > last_loud || stop - j <= first_loud ? end : max(j, start);
#pragma unroll 1
      while (n < end && !(magnitude(row.x.at(lag + n)) > threshold)) n++;
      if (n >= end) row.put(first_out + j, row.plain(lag + j, 0, taps));
    }
  }

 private:
  template <typename T, typename Visit>
  HT_INLINE void each_in(unsigned mask, Points<Real>& v, T* first, i64 stride, Visit visit) const {
#pragma unroll
    for (int part = 0; part < SEGMENTS; part++) {
      Crew::template each_in<C::UNIT>(mask >> part * POINTS, first + part * step * stride, stride,
                                      [&](T& element, int k) { visit(element, part_of<Sum>(v[k], part)); });
    }
  }
};

// A kernel that transforms its own filters keeps them in shared memory, after the room for its exchanges.
template <typename C, typename Crew, bool OWN_FILTER>
HT_INLINE Filter<C, Crew>& filter_of_team(char* shared, char* scratch, const Lags& g, const Schedule& schedule,
                                          i64 row) {
  if constexpr (OWN_FILTER) return reinterpret_cast<Filter<C, Crew>*>(shared + Crew::EXCHANGE_BYTES)[Crew::column()];
  return reinterpret_cast<Filter<C, Crew>*>(scratch + schedule.filters_at)[filter_of(row, g)];
}

}  // namespace halotile
