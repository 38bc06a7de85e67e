// The steps of a normalized correlation, of any rank, other than its sums and its norms. See coefficients.cuh.
#include "ops/signal/kernels/coefficients.cuh"
#include "ops/signal/kernels/redo.cuh"

namespace halotile::pearson {

template <typename Word>
__global__ void clear_words(Word* words, const i64 count) {
  for (i64 i = thread_in_grid(); i < count; i += i64(gridDim.x) * blockDim.x) words[i] = 0;
}

// A template's taps are cut into chunks, with a team for each.
struct Templates {
  Grid filters, taps;
  i64 chunk, chunks;
  int team_bits, conjugated;
};

template <typename H, typename Sum>
struct Chunk {
  // The mean is wanted to its last bit, since what is left of it meets the signal's offset.
  static constexpr double TOLERANCE = 2;

  const Templates& g;
  const Team team;
  const H* h;
  i64 number, filter, from, to;
  bool is_spare;  // A warp's spare teams repeat the last chunk.

  HT_INLINE Chunk(const H* templates, const Templates& g) : g(g), team{1 << g.team_bits} {
    const i64 own = thread_in_grid() >> g.team_bits;
    filter = number = min(own, g.filters.size * g.chunks - 1), is_spare = own != number;
    from = pop(filter, g.chunks) * g.chunk, to = min(from + g.chunk, g.taps.size);
    h = templates + g.filters.at(filter).source;
  }

  HT_INLINE Sum at(i64 n) const { return conjugate(convert<Sum>(h[g.taps.at(n).source]), g.conjugated); }

  template <typename Visit>
  HT_INLINE void each(Visit visit) const {
    constexpr int AT_ONCE = 4;
    for (i64 first = from + team.member(); first < to; first += AT_ONCE * team.size) {
      Sum taps[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) taps[i] = at(min(first + i * team.size, to - 1));
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) {
        if (first + i * team.size < to) visit(taps[i], first + i * team.size);
      }
    }
  }

  HT_INLINE Moments<Sum> moments() const {
    const int exponent = exponent_for<H>(*this, team);
    const double scale = power_of_two(exponent);
    Moments<Sum> moments{at(from) * scale, {}, exponent};
    moments.measure(team, 1.0 / (to - from), TOLERANCE, [&](Sum pivot) {
      Totals<Sum> totals{};
      each([&](Sum tap, i64) { totals.add(tap * scale - pivot); });
      return totals;
    });
    return moments;
  }

  // Of the whole template, from those of its chunks.
  HT_INLINE Moments<Sum> merged(const Moments<Sum>* chunks) const {
    int loudest = SILENT;
    for (i64 i = team.member(); i < g.chunks; i += team.size) loudest = max(loudest, -chunks[i].exponent);
    const int exponent = -team.largest(loudest);
    const auto scale_of = [&](i64 i) { return power_of_two(exponent - chunks[i].exponent); };
    Moments<Sum> whole{chunks[0].pivot * scale_of(0), {}, exponent};
    whole.measure(team, 1.0 / g.taps.size, TOLERANCE, [&](Sum pivot) {
      Totals<Sum> totals{};
      for (i64 i = team.member(); i < g.chunks; i += team.size) {
        const double count = min(g.chunk, g.taps.size - i * g.chunk), share = 1 / count, scale = scale_of(i);
        const Sum shift = chunks[i].pivot * scale - pivot + chunks[i].totals.sum * (scale * share);
        totals += {shift * count, square(shift) * count + chunks[i].totals.scatter(share) * scale * scale};
      }
      return totals;
    });
    return whole;
  }
};

// Only for templates of several chunks.
template <typename H, typename Sum>
__global__ void measure_templates(const H* h, Moments<Sum>* of_chunks, const __grid_constant__ Templates g) {
  const Chunk<H, Sum> chunk(h, g);
  const Moments<Sum> moments = chunk.moments();
  if (chunk.team.member() == 0 && !chunk.is_spare) of_chunks[chunk.number] = moments;
}

// Each gets a mean of 0 and a norm of 1, or all zeros if it is flat.
template <typename H, typename Sum>
__global__ void centre_templates(const H* h, const Moments<Sum>* of_chunks, Sum* __restrict__ centred,
                                 const __grid_constant__ Templates g) {
  const Chunk<H, Sum> chunk(h, g);
  const Moments<Sum> whole = g.chunks == 1 ? chunk.moments() : chunk.merged(of_chunks + chunk.filter * g.chunks);
  if (chunk.is_spare) return;
  const double share = 1.0 / g.taps.size, scatter = whole.totals.scatter(share);
  const double scale = power_of_two(whole.exponent), to_unit = scale_for(scatter);
  chunk.each([&](Sum tap, i64 n) {
    centred[chunk.filter * g.taps.size + n] = (tap * scale - whole.pivot - whole.totals.sum * share) * to_unit;
  });
}

// Stretches of a line of x, each within the samples of one transform.
struct Stretches {
  Grid starts;
  i64 samples, length, step;
};

// A warp for each stretch. Transforms leave out the samples that are not finite.
template <typename C>
__global__ void measure_peaks(const typename C::X* __restrict__ x, int* peaks, const __grid_constant__ Stretches g) {
  if (thread_in_grid() / WARP >= g.starts.size) return;
  const Place place = g.starts.at(thread_in_grid() / WARP);
  const i64 end = min(place.position + g.samples, g.length);
  int loudness = SILENT;
#pragma unroll 8
  for (i64 i = max(place.position, 0ll) + threadIdx.x % WARP; i < end; i += WARP) {
    const auto sample = convert<typename C::Sum>(x[place.source + i * g.step]);
    loudness = max(loudness, is_finite(sample) ? loudness_of(sample) : SILENT);
  }
  loudness = __reduce_max_sync(ALL_LANES, loudness);
  if (threadIdx.x % WARP == 0) atomicMax(peaks + place.peak, stored_peak(loudness));
}

}  // namespace halotile::pearson
