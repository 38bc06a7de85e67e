// A 1-D filter as fused.cuh needs it: its spectrum, and where its loud and its non-finite taps lie.
#pragma once
#include "ops/signal/kernels/digits.cuh"
#include "ops/signal/kernels/team.cuh"

namespace halotile {

constexpr float LOUD_TAP = 1.0f / 1024;  // Of the largest. It is low, since ordinary filters taper.

template <typename C, typename Crew>
struct alignas(16) Filter {
  using Sum = typename C::Sum;
  using Real = typename C::Real;

  Complex<Real> spectrum[Crew::SIZE];
  Sum total;
  int first_loud, last_loud, first_bad, last_bad;

  // The whole block calls this, each team for its own filter. A barrier must come before anything is read.
  HT_INLINE void prepare(const Sequence<typename C::H, Sum>& h, const Digits<C>& digits, void* exchange) {
    Points<Real> v = {};
    Crew::template each_in<false>(Crew::before(h.length), h.start, h.step, [&](const typename C::H& tap, int k) {
      part_of<Sum>(v[k], 0) = conjugate(convert<Sum>(tap), !h.conjugated);
    });
    digits.of_h.take(v);
    if constexpr (!is_integer<typename C::Y>) survey(v);
    Crew::make_spectrum(v, spectrum, exchange);
  }

 private:
  // Also takes the non-finite taps out.
  HT_INLINE void survey(Points<Real>& v) {
    using Wide = select_t<is_complex<Sum>, Complex<double>, double>;
    __shared__ typename Crew::template Cells<Real> peaks;
    __shared__ typename Crew::template Cells<Wide> totals;
    __shared__ typename Crew::template Cells<int> bad_ends[2], loud_ends[2];
    const bool is_writer = Crew::member() == 0;

    if (is_writer) first_bad = Crew::SIZE, last_bad = -1;
    if (__syncthreads_or(!all_finite(v))) {
      unsigned bad = 0;
#pragma unroll
      for (int k = 0; k < POINTS; k++) {
        if (!is_finite(v[k])) v[k] = {}, bad |= 1 << k;
      }
      const int2 ends = Crew::ends(bad, bad_ends);
      if (is_writer) first_bad = ends.x, last_bad = ends.y;
    }

    Real peak = 0;
    Wide sum{};
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      const Sum tap = conjugate(part_of<Sum>(v[k], 0));
      peak = fmax(peak, magnitude(tap)), sum += convert<Wide>(tap);
    }
    peak = Crew::largest(peak, peaks), sum = Crew::sum(sum, totals);
    if (is_writer) total = convert<Sum>(sum);
    unsigned loud = 0;
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      if (magnitude(part_of<Sum>(v[k], 0)) >= peak * LOUD_TAP) loud |= 1 << k;
    }
    const int2 ends = Crew::ends(loud, loud_ends);
    if (is_writer) first_loud = ends.x, last_loud = ends.y;
  }
};

}  // namespace halotile
