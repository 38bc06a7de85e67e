// The steps of a normalized correlation, of any rank, other than its sums and its norms. See coefficients.cuh.
#include "ops/signal/kernels/coefficients.cuh"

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

constexpr int MAX_SLIDES = 8;

// An axis that the template slides along.
struct Slide {
  i64 taps, length, first, outputs;
  i64 x_step, tap_step, doubt_step;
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
  i64 lag[MAX_SLIDES];

  HT_INLINE Window(const Windows& g, Team team, const typename C::X* signal, i64 number) : g(g), team(team), x(signal) {
    for (int a = 0; a < g.slides; a++) {
      i64 rest = number;
      pop(rest, g.slide[a].doubt_step);
      lag[a] = g.slide[a].first + pop(rest, g.slide[a].outputs);
    }
  }

  // Its taps from `from` up to `to` lie within x.
  struct Line {
    i64 sample, tap, from, to;
  };

  HT_INLINE Line line(i64 number) const {
    Line line{lag[0] * g.slide[0].x_step, 0, -lag[0], g.slide[0].length - lag[0]};
    for (int a = 1; a < g.slides; a++) {
      const i64 tap = pop(number, g.slide[a].taps), position = lag[a] + tap;
      line.sample += position * g.slide[a].x_step, line.tap += tap * g.slide[a].tap_step;
      if (position < 0 || position >= g.slide[a].length) line.to = line.from;
    }
    return line;
  }

  HT_INLINE Sum at(const Line& line, i64 n) const {
    const auto sample = n >= line.from && n < line.to ? x[line.sample + n * g.slide[0].x_step] : typename C::X{};
    return conjugate(convert<Sum>(sample), g.conjugated);
  }

  template <typename Visit>
  HT_INLINE void each(Visit visit) const {
    for (i64 number = 0; number < g.lines; number++) {
      const Line own = line(number);
#pragma unroll 4
      for (i64 n = team.member(); n < g.slide[0].taps; n += team.size) {
        visit(at(own, n), own.tap + n * g.slide[0].tap_step);
      }
    }
  }

  HT_INLINE typename C::Y coefficient_with(const Sum* taps) const {
    constexpr double TOLERANCE = 64;
    const int exponent = exponent_for<typename C::X>(*this, team);
    const double scale = power_of_two(exponent), share = 1.0 / g.taps;
    Moments<Sum> moments{at(line(0), 0) * scale};
    Sum sum;
    moments.measure(team, share, TOLERANCE, [&](Sum pivot) {
      Totals<Sum> totals{};
      sum = {};
      each([&](Sum sample, i64 tap) {
        const Sum deviation = sample * scale - pivot;
        totals.add(deviation), sum += deviation * taps[tap];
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
      const auto value = Window<C>(g, team, x + place.source, number)
                             .coefficient_with(centred + (place.filter + shift.filter) * g.taps);
      if (team.member() == 0 && own == number) y[place.target + shift.target] = value;
    }
  }
}

}  // namespace halotile::pearson
