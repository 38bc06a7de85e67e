// Segments whose samples differ widely in size. Each round serves the windows that hold one of the loudest samples, and
// then drops those samples, since no other window needs them. NaNs and infinities are simply the first round.
#pragma once
#include "ops/signal/kernels/marks.cuh"
#include "ops/signal/kernels/segments.cuh"

namespace halotile {

constexpr float LOUD = 1.0f / 16;  // Of the peak.

// A bit for each of a team's samples, segment after segment, in shared memory. Words of different teams alternate.
template <typename Crew, int SEGMENTS>
struct LoudSamples {
  static constexpr int WORDS = SEGMENTS * Crew::SIZE / 32, NONE = 1 << 30;
  unsigned masks[Crew::THREADS], words[Crew::THREADS];
  int later[Crew::THREADS];  // The first mark after each word, if that is within a window's reach.

  static HT_INLINE int number_of(int i) { return i / POINTS * Crew::SIZE + Crew::position(i % POINTS); }
  static HT_INLINE int cell(int index) { return index * Crew::COLUMNS + Crew::column(); }

  // From each thread's mask of its own samples. The whole block calls this.
  HT_INLINE void fill(unsigned mask, int taps) {
    const int own = Crew::member();
    masks[threadIdx.x] = mask;
    __syncthreads();
    unsigned word = 0;
#pragma unroll 8
    for (int n = 0; n < 32 && own < WORDS; n++) {
      const unsigned bit = (n + own) % 32, number = 32 * own + bit;  // Each member starts in another bank.
      word |= (masks[cell(number % Crew::MEMBERS)] >> number / Crew::MEMBERS & 1) << bit;
    }
    words[threadIdx.x] = word;
    __syncthreads();
    const int end = min(own + taps / 32 + 2, WORDS);
    int found = own + 1;
    while (found < end && !words[cell(found)]) found++;
    later[threadIdx.x] = found < end ? 32 * found + __ffs(words[cell(found)]) - 1 : NONE;
    __syncthreads();
  }

  HT_INLINE int next(unsigned number) const {
    const unsigned rest = words[cell(number / 32)] >> number % 32;
    return rest ? number + __ffs(rest) - 1 : later[cell(number / 32)];
  }
};

template <typename C, typename Crew, bool OWN_FILTER>
__device__ __noinline__ void in_rounds(const typename C::X* x, const typename C::H* h, typename C::Y* y, char* scratch,
                                       const Lags& g, const Schedule& schedule) {
  using Own = Segments<C, Crew>;
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  __shared__ LoudSamples<Crew, Own::SEGMENTS> marks;
  __shared__ typename Crew::template Cells<Real> peaks;
  const Own own = Own::of_team(x, h, y, g, schedule);
  const Row<C>& row = own.row;
  const auto& filter = filter_of_team<C, Crew, OWN_FILTER>(shared, scratch, g, schedule, own.index);
  const Real infinity = __int_as_float(0x7f800000);
  const auto loudness = [&](Sum sample) { return is_finite(sample) ? magnitude(sample) : infinity; };
  const auto each = [](unsigned mask, auto visit) {
#pragma unroll 1
    for (; mask; mask &= mask - 1) visit(__ffs(mask) - 1);
  };

  // Near an end of x, a window may miss the filter's loud taps, or its non-finite ones.
  const int from = own.from(), to = own.to(), first_bad = filter.first_bad, last_bad = filter.last_bad;
  unsigned special = own.before(from - filter.last_loud) | ~own.before(to - filter.first_loud);
  if (last_bad >= 0) special |= own.before(to - first_bad) & ~own.before(from - last_bad);
  unsigned pending = own.output_mask(), live = own.needed();
  const unsigned existing = own.existing();
  const Sum guess = own.guess_offset();

  while (__syncthreads_or(pending)) {
    Points<Real> v;
    own.load(v, live & existing);
    Real peak = 0;
#pragma unroll
    for (int i = 0; i < Own::OWNED; i++) peak = fmax(peak, loudness(Own::sample(v, i)));
    peak = Crew::largest(peak, peaks);

    unsigned loud = 0, due = 0;
#pragma unroll
    for (int i = 0; i < Own::OWNED; i++) loud |= unsigned(loudness(Own::sample(v, i)) >= peak * LOUD) << i;
    marks.fill(loud, own.taps);
    each(pending, [&](int i) { due |= unsigned(marks.next(marks.number_of(i)) < marks.number_of(i) + own.taps) << i; });

    const unsigned by_transform = peak < infinity ? due & ~special : 0;
    if (__syncthreads_or(by_transform)) {
      // Scaled by a power of two, so that no sum overflows or goes subnormal.
      const int exponent = max(min(ilogb(peak), 100), -100);
      const Real down = ldexp(Real(1), -exponent), up = ldexp(Real(1), exponent);
      const Sum offset = magnitude(guess) <= peak ? guess : Sum{};
#pragma unroll
      for (int i = 0; i < Own::OWNED; i++) {
        Own::sample(v, i) = live >> i & 1 ? Own::sample(v, i) * down - offset * down : Sum{};
      }
      Crew::correlate(v, filter.spectrum, shared);
      const Sum level = offset * down * filter.total;
      own.store(v, by_transform, [&](auto& out, Sum sum) { out = convert<typename C::Y>((sum + level) * up); });
    }

    each(due & ~by_transform, [&](int i) {
      const i64 lag = own.lag + own.place(i);
      const int first = min(row.first_tap(lag), i64(own.taps)), end = max(row.end_tap(lag), 0ll),
                number = marks.number_of(i);
      MarkedSum<Sum> sum{};
      for (int n = first; peak == infinity && n < end && !sum.is_settled(); n++) {
        if ((n = marks.next(number + n) - number) < end) sum.add(row.x.at(lag + n) * row.h.at(n));
      }
      for (int n = max(first, first_bad); n < end && n <= last_bad && !sum.is_settled(); n++) {
        if (!is_finite(row.h.at(n))) sum.add(row.x.at(lag + n) * row.h.at(n));
      }
      row.put(own.first_out + own.place(i), is_finite(sum.value) ? row.plain(lag, 0, own.taps) : sum.value);
    });
    pending &= ~due, live &= ~loud;
  }
}

}  // namespace halotile
