// A batch of signals and their filter, as all of the resampling kernels see them:
//
//   y[m] = background + the sum over i of (x[i] - background) * h[m * down + offset - i * up]
#pragma once
#include "ops/common/complex.cuh"
#include "ops/common/indexing.cuh"
#include "ops/resample/kernels/extension.cuh"

namespace halotile::resample {

constexpr int MAX_AXES = 16;

struct Axis {
  i64 extent, x, y, background;
};

// Where a signal starts in each array, and a count along its time axis.
struct Place {
  i64 x, y, background, time;
};

// Numbers the pieces of work, in the order of memory. Axis `time` counts along a signal, and has no strides.
struct Walk {
  Axis axes[MAX_AXES];  // Fastest first.
  i64 pieces;
  int count, time;

  HT_INLINE Place locate(i64 piece) const {
    Place place{};
#pragma unroll 1
    for (int n = 0; n < count; n++) {
      const i64 index = n == count - 1 ? piece : pop(piece, axes[n].extent);
      place.x += index * axes[n].x, place.y += index * axes[n].y, place.background += index * axes[n].background;
      if (n == time) place.time = index;
    }
    return place;
  }
};

struct Resampling {
  i64 up, down, offset, taps, length, outputs, x_step, y_step, h_step;
  i64 terms, long_phases;  // An output has one term fewer unless its phase is among the first so many.
  DivisorOf<unsigned long long> by_up;
  double gain, fill_real, fill_imaginary;
  Mode mode;
  int conjugates;

  // The last sample at or before a position at the raised rate.
  HT_INLINE i64 sample_at(i64 position) const {
    return position >= 0 ? i64(by_up.divide(position)) : -i64(by_up.divide(up - 1 - position));
  }
};

template <typename T>
using wide_t = select_t<is_complex<T>, Complex<double>, double>;

// The types in memory. `B` is void where there is no background, and the results have the type of the sums.
// With IS_HALVED, the filter is symmetric and only its first half is stored.
template <typename X, typename H, typename B, typename Y, bool IS_HALVED>
struct Types {
  using Sample = X;
  using StoredTap = H;
  using Background = B;
  using Sum = Y;
  using Tap = select_t<is_complex<H>, Y, real_t<Y>>;
  static constexpr bool HAS_BACKGROUND = !is_same<B, void>;

  static HT_INLINE Sum background(const B* backgrounds, Place place) {
    if constexpr (HAS_BACKGROUND) return convert<Sum>(backgrounds[place.background]);
    return Sum{};
  }

  static HT_INLINE Tap tap(const H* h, const Resampling& r, i64 k) {
    return conjugate(convert<Tap>(h[(IS_HALVED ? min(k, r.taps - 1 - k) : k) * r.h_step]), r.conjugates) *
           real_t<Y>(r.gain);
  }
};

// One signal, less its background.
template <typename T>
struct Signal {
  using Sum = typename T::Sum;

  const typename T::Sample* x;
  Sum background;

  HT_INLINE Sum widened(typename T::Sample sample) const {
    return T::HAS_BACKGROUND ? convert<Sum>(sample) - background : convert<Sum>(sample);
  }

  HT_INLINE Sum inside(const Resampling& r, i64 at) const { return widened(x[at * r.x_step]); }

  HT_INLINE Sum anywhere(const Resampling& r, i64 at) const {
    return at >= 0 && at < r.length ? inside(r, at) : r.mode == Mode::ZEROS ? Sum{} : outside(*this, r, at);
  }

  // Rare and long, so there is one copy.
  static __device__ __noinline__ Sum outside(Signal signal, const Resampling& r, i64 at) {
    wide_t<Sum> value = convert<wide_t<Sum>>(r.fill_real);
    if constexpr (is_complex<Sum>) value.im = r.fill_imaginary;
    for_each_share(at, r.length, r.mode, [&](i64 position, double weight) {
      value += convert<wide_t<Sum>>(signal.inside(r, position)) * weight;
    });
    return convert<Sum>(value);
  }

  // Every STEP-th term of an output, from term `first`. It reads no sample outside the output's window.
  template <int STEP, bool STOPS_AT_NAN = false>
  HT_INLINE Sum terms(const typename T::StoredTap* h, const Resampling& r, i64 output, int first) const {
    // Term t is tap `phase + t * up` on sample `latest - t`. Those from `from` to `to` lie inside the signal.
    const i64 position = output * r.down + r.offset, latest = r.sample_at(position);
    const i64 phase = position - latest * r.up, count = r.terms - (phase >= r.long_phases);
    const i64 from = min(max(latest - r.length + 1, 0ll), count), to = max(min(latest + 1, count), from);
    Sum sum{};
#pragma unroll(STOPS_AT_NAN ? 1 : 4)
    for (i64 t = from + first; t < to; t += STEP) {
      sum += inside(r, latest - t) * T::tap(h, r, phase + t * r.up);
      if (STOPS_AT_NAN && is_nan(sum)) return sum;
    }
    if (r.mode == Mode::ZEROS) return sum;
#pragma unroll 1
    for (i64 n = first; n < count - (to - from); n += STEP) {
      const i64 t = n < from ? n : n + to - from;
      sum += outside(*this, r, latest - t) * T::tap(h, r, phase + t * r.up);
    }
    return sum;
  }
};

}  // namespace halotile::resample
