// Short real rows with filters of their own. A whole row and its filter share one transform, as its real and imaginary
// parts, so a pair takes two transforms where overlap_save takes three. The quick test of accuracy is fused.cuh's, and
// a block that fails it works in the same rounds.
#include "ops/signal/kernels/fused.cuh"

namespace halotile {

template <typename C, typename Crew>
__device__ __noinline__ void pairs_in_rounds(const typename C::X* x, const typename C::H* h, typename C::Y* y,
                                             char* scratch, const Lags& g, const Schedule& schedule) {
  extern __shared__ __align__(16) char shared[];
  const auto own = Segments<C, Crew>::of_team(x, h, y, g, schedule);
  filter_of_team<C, Crew, true>(shared, scratch, g, schedule, own.index).prepare(own.row.h, {scratch, g}, shared);
  __syncthreads();
  in_rounds<C, Crew, true>(x, h, y, scratch, g, schedule);
}

// From the spectrum Z of x + i h to 4 X conj(H). With M = conj(Z[-f]), 2 X = Z + M and 2 i H = Z - M.
template <typename Crew, typename Real>
HT_INLINE void multiply_parts(Points<Real>& v, const Tile<Real>& tile, Complex<Real>* cells) {
  const auto cell = [](unsigned frequency) {
    return with_gaps(frequency % Crew::SIZE * Crew::COLUMNS + Crew::column());
  };
#pragma unroll
  for (int k = 0; k < POINTS; k++) cells[cell(tile.frequency(k))] = v[k];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < POINTS; k++) {
    const Complex<Real> z = v[k], m = conjugate(cells[cell(Crew::SIZE - tile.frequency(k))]);
    v[k] = (z + m) * Complex<Real>{z.im - m.im, z.re - m.re};
  }
}

template <typename C, typename Crew, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(Crew::THREADS, BLOCKS_PER_SM) correlate_pairs(HT_FUSED_PARAMETERS) {
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  __shared__ typename Crew::template Cells<Complex<Real>> energies;
  __shared__ typename Crew::template Cells<unsigned> runs;
  __shared__ typename Crew::template Cells<int> loud_ends[2];
  const auto own = Segments<C, Crew>::of_team(x, h, y, g, schedule);
  const Row<C>& row = own.row;
  const int length = g.length;

  Points<Real> v = {};
  Crew::template each_in<C::UNIT>(Crew::before(length), row.x.start, row.x.step,
                                  [&](const auto& sample, int k) { v[k].re = convert<Real>(sample); });
  Crew::template each_in<false>(Crew::before(own.taps), row.h.start, row.h.step,
                                [&](const auto& tap, int k) { v[k].im = convert<Real>(tap); });
  Complex<Real> energy{};
#pragma unroll
  for (int k = 0; k < POINTS; k++) energy.re += v[k].re * v[k].re, energy.im += v[k].im * v[k].im;
  energy = Crew::sum(energy, energies);

  // The filter's norm is at least its largest tap, so this calls no more of them loud than Filter does.
  const float x_norm = sqrtf(energy.re), h_norm = sqrtf(energy.im);
  const Real threshold = x_norm * rsqrtf(length) / 4, tap_threshold = h_norm * LOUD_TAP;
  unsigned loud = 0, loud_taps = 0;
#pragma unroll
  for (int k = 0; k < POINTS; k++) {
    if (fabs(v[k].re) > threshold) loud |= 1 << k;
    if (fabs(v[k].im) >= tap_threshold) loud_taps |= 1 << k;
  }
  const int2 ends = Crew::ends(loud_taps, loud_ends);
  const unsigned quiet_runs = Crew::before(length, Crew::member() | Crew::RUN - 1) & ~Crew::union_of_run(loud, runs);
  if (!__syncthreads_and(!quiet_runs && is_moderate(energy.re) && is_moderate(energy.im))) {
    return pairs_in_rounds<C, Crew>(x, h, y, scratch, g, schedule);
  }

  // Each part takes on the other's rounding errors, so both are brought to the same norm, by powers of two.
  const auto exponent = [](float norm) { return (__float_as_int(norm) >> 23) - 127; };
  const Real x_scale = over_power_of_two<Real>(1, exponent(x_norm)),
             h_scale = over_power_of_two<Real>(1, exponent(h_norm));
#pragma unroll
  for (int k = 0; k < POINTS; k++) v[k] = {v[k].re * x_scale, v[k].im * h_scale};
  const Tile<Real> tile = Crew::template tile<Real>(shared);
  tile.forward(v);
  // The room of the filters that rounds would need is free.
  multiply_parts<Crew>(v, tile, reinterpret_cast<Complex<Real>*>(shared + Crew::EXCHANGE_BYTES));
  tile.inverse(v);

  // Point p holds lag p, or lag p - SIZE.
  const Real scale = over_power_of_two<Real>(1, -exponent(x_norm) - exponent(h_norm)) / (4 * Crew::SIZE);
#pragma unroll
  for (int wrap = 0; wrap <= Crew::SIZE; wrap += Crew::SIZE) {
    const int start = int(g.first) + wrap;
    Crew::template each_in<C::UNIT>(Crew::before(start + own.outputs) & ~Crew::before(start),
                                    row.y - start * row.y_step, row.y_step,
                                    [&](auto& out, int k) { out = convert<typename C::Y>(v[k].re * scale); });
  }
  __syncthreads();  // Another thread has stored the output that this one mends.
  own.mend_ends(threshold, ends.x, ends.y);
}

}  // namespace halotile
