// Overlap-save for Pearson's coefficient along one axis. The scales are made first, so y is written once, and a
// segment is transformed once for several templates.
//
// It needs none of fused.cuh's rounds. Centred templates ignore a level, so one is taken out of each segment. Samples
// that are not finite are left out, since their windows' scales are NaN. A loud sample only makes windows doubtful.
#include "ops/signal/kernels/coefficients.cuh"
#include "ops/signal/kernels/fft.cuh"

namespace halotile::pearson {

constexpr int SEGMENT_BITS = 12;
constexpr int SEGMENT = 1 << SEGMENT_BITS, SEGMENT_THREADS = SEGMENT / POINTS;

// A block for each template.
template <typename Sum>
__global__ void __launch_bounds__(SEGMENT_THREADS)
    transform_templates(const Sum* centred, Complex<double>* spectra, const i64 taps) {
  extern __shared__ __align__(16) char shared[];
  Points<double> v;
#pragma unroll
  for (int k = 0; k < POINTS; k++) {
    const int n = threadIdx.x + k * SEGMENT_THREADS;
    v[k] = convert<Complex<double>>(n < taps ? conjugate(centred[blockIdx.x * taps + n]) : Sum{});
  }
  Tile<double>{shared, SEGMENT_BITS, 0}.forward(v);
#pragma unroll
  for (int k = 0; k < POINTS; k++) {
    spectra[i64(blockIdx.x) * SEGMENT + threadIdx.x + k * SEGMENT_THREADS] = conjugate(v[k]) * (1.0 / SEGMENT);
  }
}

struct Segments {
  Grid blocks;
  Place step, next_template;  // `sums` is for the scales.
  i64 length, first, count;
  i64 templates, templates_per_block;  // A block starts at the one that its place names.
  int taps, conjugated;
  int kept_at;  // Where in shared memory the segment's spectrum is kept, if SHARED.
  Doubts doubts;
};

// `scales` may be y itself, unless SHARED.
template <typename C, bool SHARED>
__global__ void __launch_bounds__(SEGMENT_THREADS, 2)
    match_segments(const typename C::X* __restrict__ x, const Complex<double>* __restrict__ spectra,
                   const typename C::Kept* scales, typename C::Y* y, unsigned* doubts,
                   const __grid_constant__ Segments g) {
  using Sum = typename C::Sum;
  using Scale = real_t<typename C::Kept>;
  extern __shared__ __align__(16) char shared[];
  __shared__ int peaks[SEGMENT_THREADS / WARP];
  const Tile<double> tile{shared, SEGMENT_BITS, 0};
  const Place place = g.blocks.at(blockIdx.x);
  const int t = threadIdx.x, hop = SEGMENT - g.taps + 1;
  const int outputs = min(g.count - place.position, i64(PARTS<Sum> * hop));

  const i64 lag = g.first + place.position;
  const int needed = outputs + g.taps - 1;
  const int from = clamp_to(-lag, 0, needed), to = clamp_to(g.length - lag, from, needed);
  x += place.source + lag * g.step.source;
  Sum level = convert<Sum>(from < to ? x[(from + to) / 2 * g.step.source] : typename C::X{});
  if (!is_finite(level)) level = {};
  Points<double> v;
  int loudness = SILENT;
#pragma unroll
  for (int part = 0; part < PARTS<Sum>; part++) {
    const int first = t + part * hop;
    Walk samples(x + first * g.step.source, SEGMENT_THREADS * g.step.source);
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      const int n = first + k * SEGMENT_THREADS;
      const auto sample = samples.read_if(unsigned(n - from) < unsigned(to - from));
      const Sum deviation = is_finite(convert<Sum>(sample)) && n < needed ? convert<Sum>(sample) - level : Sum{};
      part_of<Sum>(v[k], part) = conjugate(deviation, g.conjugated);
      loudness = max(loudness, loudness_of(deviation));
    }
  }
  loudness = __reduce_max_sync(ALL_LANES, loudness);
  if (t % WARP == 0) peaks[t / WARP] = loudness;
  tile.forward(v);
  loudness = __reduce_max_sync(ALL_LANES, peaks[t % (SEGMENT_THREADS / WARP)]);
  const Scale most_trusted = power_of_two(TRUSTED_BITS - loudness);

  Complex<double>* const kept = reinterpret_cast<Complex<double>*>(shared + g.kept_at) + t;
#pragma unroll
  for (int k = 0; k < POINTS && SHARED; k++) kept[k * SEGMENT_THREADS] = v[k];
  spectra += place.filter * SEGMENT + t;
  scales += place.sums + (place.position + t) * g.step.sums;
  y += place.target + (place.position + t) * g.step.target;
  unsigned doubtful = 0;
#pragma unroll 1
  for (int due = SHARED ? min(g.templates - place.filter, g.templates_per_block) : 1; due; due--) {
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = (SHARED ? kept[k * SEGMENT_THREADS] : v[k]) * spectra[k * SEGMENT_THREADS];
    if constexpr (SHARED) __syncthreads();  // The last inverse has been read.
    tile.inverse(v);
#pragma unroll
    for (int part = 0; part < PARTS<Sum>; part++) {
      const int left = min(outputs - part * hop, hop) - t;
      Walk from_scales(scales + part * hop * g.step.sums, SEGMENT_THREADS * g.step.sums);
      Walk out(y + part * hop * g.step.target, SEGMENT_THREADS * g.step.target);
      Scale own[POINTS];
#pragma unroll
      for (int k = 0; k < POINTS; k++)
        own[k] = convert<Complex<Scale>>(from_scales.read_if(k * SEGMENT_THREADS < left)).re;
#pragma unroll
      for (int k = 0; k < POINTS; k++) {
        out.write_if(k * SEGMENT_THREADS < left, coefficient<typename C::Y>(part_of<Sum>(v[k], part), own[k]));
        if (own[k] > most_trusted) doubtful |= 1u << (part * POINTS + k);
      }
    }
    spectra += SEGMENT, y += g.next_template.target;
  }
  g.doubts.mark(doubts, doubtful, [&](int i) {
    return place.doubt + (place.position + i / POINTS * hop + i % POINTS * SEGMENT_THREADS + t) * g.step.doubt;
  });
}

}  // namespace halotile::pearson
