// Overlap-save at any rank, through 1-D transforms.
//
// A tile is a box of samples, laid out line after line in a transform. The filter is laid out at the same pitches, with
// zeros between its lines, and the 1-D correlation of the two is then the N-d one. A window that runs off the end of a
// line goes on in the next, but that only spoils outputs that overlap-save discards anyway. So the sides need not be
// powers of two: their product only has to fit.
#pragma once
#include "ops/signal/kernels/digits.cuh"
#include "ops/signal/kernels/shape.cuh"

namespace halotile {

// How one axis is cut up: into tiles of `step` outputs, and partitions of `taps` taps.
struct Cut {
  Divisor side, tiles, partitions;
  int step, taps;
  int skips;  // Whether a partition's tiles start at the first output that it reaches. Only the slowest axis may.
};

// The part of a tile that an array has elements for.
template <int RANK>
struct Box {
  i64 corner;  // The offset in the array of the tile's first point, which may lie outside.
  int from[RANK], extent[RANK];
};

// Offset holds the distance between any two elements of a tile.
template <int RANK_, typename Offset>
struct Tiling {
  static constexpr int RANK = RANK_;
  SampleAxis axis[RANK];  // Fastest first.
  Cut cut[RANK];

  // `start` is the row's offset in x. The boxes of a tile or a partition past the last are empty.
  HT_INLINE Box<RANK> samples(unsigned tile, unsigned partition, i64 start) const {
    Box<RANK> box{start};
#pragma unroll
    for (int a = 0; a < RANK; a++) {
      const i64 n = pop_first_tap(partition, a), j = pop_first_output(tile, n, a), lag = axis[a].first + j + n;
      const int outputs = clamp_to(axis[a].count - j, 0, cut[a].step),
                taps = clamp_to(axis[a].taps - n, 0, cut[a].taps);
      const int needed = outputs && taps ? min(outputs + taps - 1, int(cut[a].side.value)) : 0;
      box.corner += lag * axis[a].x_step;
      box.from[a] = clamp_to(-lag, 0, needed);
      box.extent[a] = clamp_to(axis[a].length - lag, 0, needed) - box.from[a];
    }
    return box;
  }

  // In an array of y's shape, with a step of `step_of(a)` along axis a. With `written`, only those that earlier
  // partitions have reached.
  template <typename StepOf>
  HT_INLINE Box<RANK> outputs(unsigned tile, unsigned partition, i64 start, StepOf step_of,
                              bool written = false) const {
    Box<RANK> box{start};
    unsigned previous = max(partition, 1u) - 1;
#pragma unroll
    for (int a = 0; a < RANK; a++) {
      const i64 j = pop_first_output(tile, pop_first_tap(partition, a), a);
      const int outputs = clamp_to(axis[a].count - j, 0, cut[a].step);
      box.corner += j * step_of(a);
      box.from[a] = written ? clamp_to(origin(pop_first_tap(previous, a), a) - j, 0, outputs) : 0;
      box.extent[a] = outputs - box.from[a];
    }
    return box;
  }

  HT_INLINE Box<RANK> taps(unsigned partition, i64 start) const {
    Box<RANK> box{start};
#pragma unroll
    for (int a = 0; a < RANK; a++) {
      const i64 n = pop_first_tap(partition, a);
      box.corner += n * axis[a].h_step, box.extent[a] = clamp_to(axis[a].taps - n, 0, cut[a].taps);
    }
    return box;
  }

  template <typename C>
  HT_INLINE auto y_steps() const {
    return [this](int a) { return C::UNIT && a == 0 ? 1 : axis[a].y_step; };
  }

  // For sums that wait in the scratch memory.
  HT_INLINE auto gapless_steps() const {
    return [this](int a) {
      i64 step = 1;
      for (int faster = 0; faster < a; faster++) step *= axis[faster].count;
      return step;
    };
  }

  // Calls visit(value, element) for each of a thread's points that lies in its part's box. v[k] is point
  // `first + k * spacing` of the transform.
  template <typename Sum, int BOXES, bool FROM_ZERO, typename R, typename T, typename StepOf, typename Visit>
  HT_INLINE void each_inside(Points<R>& v, int first, int spacing, T* array, const Box<RANK>* boxes, StepOf step_of,
                             Visit visit) const {
    // Or the compiler keeps the coordinates of the loads for the stores, in more registers than there are.
    asm volatile("" : "+r"(first));
    Box<RANK> box[BOXES];
    T* corner[BOXES];
#pragma unroll
    for (int part = 0; part < BOXES; part++) box[part] = boxes[part], corner[part] = settled(array + box[part].corner);
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      unsigned rest = first + k * spacing;
      int at[RANK];
      Offset offset = 0;
#pragma unroll
      for (int a = 0; a < RANK; a++) {
        at[a] = a + 1 < RANK ? cut[a].side.pop(rest) : rest;
        offset += at[a] * Offset(step_of(a));
      }
#pragma unroll
      for (int part = 0; part < BOXES; part++) {
        bool is_inside = true;
#pragma unroll
        for (int a = 0; a < RANK; a++) {
          is_inside &= unsigned(at[a] - (FROM_ZERO ? 0 : box[part].from[a])) < unsigned(box[part].extent[a]);
        }
        if (is_inside) visit(part_of<Sum>(v[k], part), corner[part][offset]);
      }
    }
  }

 private:
  HT_INLINE i64 origin(i64 first_tap, int a) const {
    return a == RANK - 1 && cut[a].skips ? max(1 - axis[a].first - first_tap - cut[a].taps, 0ll) : 0;
  }

  HT_INLINE i64 pop_first_output(unsigned& tile, i64 first_tap, int a) const {
    return origin(first_tap, a) + i64(a + 1 < RANK ? cut[a].tiles.pop(tile) : tile) * cut[a].step;
  }

  HT_INLINE i64 pop_first_tap(unsigned& partition, int a) const {
    return i64(a + 1 < RANK ? cut[a].partitions.pop(partition) : partition) * cut[a].taps;
  }
};

// What a thread reads and writes of one transform: its points are `first + k * spacing`.
template <typename C, typename T>
struct TileAccess {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  using Own = Box<T::RANK>;

  const T& tiling;
  const Lags& g;
  Digits<C> digits;
  unsigned* any_mark;  // Is set if a value is left out. See nonfinite.cuh.
  int first, spacing;

  HT_INLINE void load_samples(Points<Real>& v, const typename C::X* x, const Own* boxes) const {
    const auto step_of = [&](int a) { return C::UNIT && a == 0 ? 1 : tiling.axis[a].x_step; };
    load<PARTS<Sum>, false>(v, x, boxes, step_of, g.x_conjugated);
    digits.of_x.take(v);
  }

  // Their conjugates, since a correlation's spectrum is that of a convolution with one factor conjugated.
  template <int BOXES = 1>
  HT_INLINE void load_taps(Points<Real>& v, const typename C::H* h, const Own* boxes) const {
    load<BOXES, true>(v, h, boxes, [&](int a) { return tiling.axis[a].h_step; }, !g.h_conjugated);
    digits.of_h.take(v);
  }

  // With `adds`, integers are added to what y holds.
  HT_INLINE void store(Points<Real>& v, typename C::Y* y, const Own* boxes, bool adds = false) const {
    const auto put = [&](Sum sum, typename C::Y& out) { digits.put(out, sum, adds); };
    tiling.template each_inside<Sum, PARTS<Sum>, true>(v, first, spacing, y, boxes, tiling.template y_steps<C>(), put);
  }

  template <typename StepOf>
  HT_INLINE void add_earlier(Points<Real>& v, const Sum* sums, const Own* boxes, StepOf step_of) const {
    const auto add = [](Sum& sum, const Sum& earlier) { sum += earlier; };
    tiling.template each_inside<Sum, PARTS<Sum>, false>(v, first, spacing, sums, boxes, step_of, add);
  }

  // Leaves the sums, not yet rounded, in a gapless array.
  template <int BOXES = PARTS<Sum>>
  HT_INLINE void keep(Points<Real>& v, Sum* sums, const Own* boxes) const {
    const auto put = [](Sum sum, Sum& kept) { kept = sum; };
    tiling.template each_inside<Sum, BOXES, true>(v, first, spacing, sums, boxes, tiling.gapless_steps(), put);
  }

 private:
  template <int BOXES, bool FROM_ZERO, typename E, typename StepOf>
  HT_INLINE void load(Points<Real>& v, const E* array, const Own* boxes, StepOf step_of, bool conjugated) const {
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = {};
    tiling.template each_inside<Sum, BOXES, FROM_ZERO>(
        v, first, spacing, array, boxes, step_of,
        [&](Sum& value, const E& element) { value = conjugate(convert<Sum>(element), conjugated); });
    if constexpr (!is_integer<E>) {
      if (__all_sync(ALL_LANES, all_finite(v))) return;
      if (threadIdx.x % WARP == 0) atomicOr(any_mark, 1);
#pragma unroll
      for (int i = 0; i < BOXES * POINTS; i++) {
        if (Sum& value = part_of<Sum>(v[i % POINTS], i / POINTS); !is_finite(value)) value = {};
      }
    }
  }
};

// For a member of one of team.cuh's teams.
template <typename C, typename T, typename Crew>
HT_INLINE TileAccess<C, T> access_of(const T& tiling, char* scratch, const Lags& g, i64 marks_at) {
  return {tiling, g, {scratch, g}, reinterpret_cast<unsigned*>(scratch + marks_at), Crew::member(), Crew::MEMBERS};
}

}  // namespace halotile
