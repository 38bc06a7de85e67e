// Overlap-save in one kernel: a block transforms a segment, multiplies by the filter's spectrum, and transforms back.
//
// A transform's error follows its loudest sample, so an output is trusted only if its own window holds one within
// a small factor of that. Ordinary data passes a cheap test for this. Otherwise the block works in rounds: each
// serves the windows that hold one of the loudest samples, and then drops those samples, since no other window
// needs them. NaNs and infinities are simply the first round.
#include "ops/signal/kernels/fft.cuh"
#include "ops/signal/kernels/marks.cuh"

namespace halotile {

constexpr float LOUD = 1.0f / 16;
constexpr float LOUD_TAP = 1.0f / 1024;  // Lower, since ordinary filters taper.

template <typename C, int BITS> struct alignas(16) Filter {
  Complex<typename C::Real> spectrum[1 << BITS];
  typename C::Sum total;
  int first_loud, last_loud, first_bad, last_bad;
};

template <int THREADS, typename R> HT_INLINE R block_max(R value, R (&of_warp)[WARP]) {
  value = warp_max(value);
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  return warp_max(of_warp[threadIdx.x % (THREADS / WARP)]);
}

template <typename C, int BITS>
__global__ void __launch_bounds__(1 << (BITS - 4)) prepare_filter(HT_CORRELATION_PARAMETERS, const i64 offset) {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  using Wide = select_t<is_complex<Sum>, Complex<double>, double>;
  constexpr int THREADS = 1 << (BITS - 4);
  extern __shared__ __align__(16) char shared[];
  __shared__ Real peaks[WARP];
  __shared__ Wide totals[WARP];
  __shared__ int extremes[4][WARP];
  if (is_ruled_out<C>(scratch, g)) return;
  const Row<C> row(x, h, y, g, g.first_row + blockIdx.x * g.rows_per_filter);
  auto& filter = reinterpret_cast<Filter<C, BITS>*>(scratch + offset)[blockIdx.x];
  const int t = threadIdx.x;

  Points<Real> v;
#pragma unroll
  for (int k = 0; k < POINTS; k++) v[k] = convert<Complex<Real>>(conjugate(row.h.padded(t + k * THREADS)));
  Real peak = 0;
  Wide total{};
  unsigned bad = 0, loud = 0;
#pragma unroll
  for (int k = 0; k < POINTS; k++) {
    if (!is_finite(v[k])) v[k] = {}, bad |= 1 << k;
    peak = fmax(peak, magnitude(v[k])), total += convert<Wide>(conjugate(part_of<Sum>(v[k], 0)));
  }
  peak = block_max<THREADS>(peak, peaks);
#pragma unroll
  for (int k = 0; k < POINTS; k++) loud |= unsigned(magnitude(v[k]) >= peak * LOUD_TAP) << k;
  // A first index goes in negated, so that all four are maxima.
  const auto first = [&](unsigned mask) { return mask ? -(t + (__ffs(mask) - 1) * THREADS) : -(1 << 30); };
  const auto last = [&](unsigned mask) { return mask ? t + (31 - __clz(mask)) * THREADS : -1; };
  const int own[4] = {first(loud), last(loud), first(bad), last(bad)};
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int largest = __reduce_max_sync(ALL_LANES, own[i]);
    if (t % WARP == 0) extremes[i][t / WARP] = largest;
  }
  total = warp_sum(total);
  if (t % WARP == 0) totals[t / WARP] = total;

  Tile<Real>{shared, BITS, 0}.forward(v);
#pragma unroll
  for (int k = 0; k < POINTS; k++) filter.spectrum[t + k * THREADS] = conjugate(v[k]) * (Real(1) / (1 << BITS));
  if (t >= WARP) return;
  const auto overall = [&](int i) { return __reduce_max_sync(ALL_LANES, extremes[i][t % (THREADS / WARP)]); };
  const int first_loud = -overall(0), last_loud = overall(1), first_bad = -overall(2), last_bad = overall(3);
  total = warp_sum(t < THREADS / WARP ? totals[t] : Wide{});
  if (t) return;
  filter.total = convert<Sum>(total);
  filter.first_loud = first_loud, filter.last_loud = last_loud, filter.first_bad = first_bad, filter.last_bad = last_bad;
}

template <typename C, int BITS> struct Segments {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  static constexpr int SIZE = 1 << BITS, THREADS = SIZE / POINTS, SEGMENTS = PARTS<Sum>;

  Row<C> row;
  const Filter<C, BITS>& filter;
  i64 first_out, lag;
  int step, outputs;  // Of one segment, and of the block.

  static HT_INLINE Segments of_block(const typename C::X* x, const typename C::H* h, typename C::Y* y, const char* filters, const Lags& g, i64 tiles) {
    i64 index = blockIdx.x;
    // A row's last tile is ragged, and so slower. It goes first.
    const i64 turn = pop(index, tiles), tile = turn ? turn - 1 : tiles - 1;
    const Row<C> row(x, h, y, g, g.first_row + index);
    pop(index, g.rows_per_filter);
    const int step = SIZE - int(g.taps) + 1;
    const i64 first_out = tile * SEGMENTS * step;
    return {row, reinterpret_cast<const Filter<C, BITS>*>(filters)[index], first_out, g.first + first_out, step,
            int(min(g.count - first_out, i64(SEGMENTS * step)))};
  }

  // A level that the samples seem to sit on, or 0. It is taken out before the transform and put back after.
  HT_INLINE Sum guess_offset() const {
    if constexpr (is_integer<typename C::Y>) return 0;
    const Sum a = row.x.padded(lag + row.h.length - 1), b = row.x.padded(lag + (outputs + row.h.length - 1) / 2), c = row.x.padded(lag + outputs - 1);
    return magnitude(a - b) + magnitude(b - c) < magnitude(b) / 8 && is_finite(a + c) ? b : Sum{};
  }

  HT_INLINE void convolve(Points<Real>& v, char* shared) const {
    const Tile<Real> tile{shared, BITS, 0};
    tile.forward(v);
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = v[k] * filter.spectrum[threadIdx.x + k * THREADS];
    tile.inverse(v);
  }
};

// Bit i of a thread's masks stands for position(i) of segment i / 16.
template <typename C, int BITS>
__device__ __noinline__ void in_rounds(const typename C::X* x, const typename C::H* h, typename C::Y* y, const char* filters, const Lags& g, i64 tiles) {
  using Block = Segments<C, BITS>;
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  constexpr int THREADS = Block::THREADS, SIZE = Block::SIZE, OWNED = Block::SEGMENTS * POINTS, WORDS = Block::SEGMENTS * SIZE / 32;
  extern __shared__ __align__(16) char shared[];
  __shared__ unsigned bits[WORDS + WORDS / 32];
  __shared__ Real peaks[WARP];
  const Marks<2, int> marks{bits, WORDS};
  const Block block = Block::of_block(x, h, y, filters, g, tiles);
  const Row<C>& row = block.row;
  const int t = threadIdx.x, taps = g.taps;
  const auto position = [&](int i) { return t + i % POINTS * THREADS; };
  const auto in_block = [&](int i) { return i / POINTS * block.step + position(i); };
  const auto mark_of = [&](int i) { return i / POINTS * SIZE + position(i); };
  const Real infinity = __int_as_float(0x7f800000);
  const auto loudness = [&](Sum sample) { return is_finite(sample) ? magnitude(sample) : infinity; };
  const auto each = [](unsigned mask, auto visit) {
#pragma unroll 1
    for (; mask; mask &= mask - 1) visit(__ffs(mask) - 1);
  };

  unsigned pending = 0, live = 0, special = 0;
  const int from = clamp_to(-block.lag, 0, 2 * SIZE), to = clamp_to(g.length - block.lag, 0, 2 * SIZE);
  const int first_loud = block.filter.first_loud, last_loud = block.filter.last_loud;
  const int first_bad = block.filter.first_bad, last_bad = block.filter.last_bad;
#pragma unroll
  for (int i = 0; i < OWNED; i++) {
    const int j = in_block(i);
    pending |= unsigned(position(i) < block.step && j < block.outputs) << i;
    live |= unsigned(j < block.outputs + taps - 1 && i / POINTS * block.step < block.outputs) << i;
    // Near an end of x, a window may miss the filter's loud taps, or its non-finite ones.
    special |= unsigned(from - j > last_loud || to - j <= first_loud || (from - j <= last_bad && to - j > first_bad)) << i;
  }
  const Sum guess = block.guess_offset();

  while (__syncthreads_or(pending)) {
    Points<Real> v;
    Real peak = 0;
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      const bool exists = live >> i & 1 && in_block(i) >= from && in_block(i) < to;
      part_of<Sum>(v[i % POINTS], i / POINTS) = exists ? row.x.at(block.lag + in_block(i)) : Sum{};
    }
#pragma unroll
    for (int i = 0; i < OWNED; i++) peak = fmax(peak, loudness(part_of<Sum>(v[i % POINTS], i / POINTS)));
    peak = block_max<THREADS>(peak, peaks);

    unsigned loud = 0, due = 0;
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
      const bool is_loud = loudness(part_of<Sum>(v[i % POINTS], i / POINTS)) >= peak * LOUD;
      const unsigned word = __ballot_sync(ALL_LANES, is_loud);
      if (t % WARP == 0) bits[mark_of(i) / 32] = word;
      loud |= unsigned(is_loud) << i;
    }
    __syncthreads();
    if (t < WORDS) {
      const unsigned word = __ballot_sync(ALL_LANES, bits[t]);
      if (t % WARP == 0) marks.level(1)[t / 32] = word;
    }
    __syncthreads();
    each(pending, [&](int i) { due |= unsigned(marks.next(mark_of(i), mark_of(i) + taps) < mark_of(i) + taps) << i; });

    const unsigned by_transform = peak < infinity ? due & ~special : 0;
    if (__syncthreads_or(by_transform)) {
      // Scaled by a power of two, so that no sum overflows or goes subnormal.
      const int exponent = max(min(ilogb(peak), 100), -100);
      const Real down = ldexp(Real(1), -exponent), up = ldexp(Real(1), exponent);
      const Sum offset = magnitude(guess) <= peak ? guess : Sum{};
#pragma unroll
      for (int i = 0; i < OWNED; i++) {
        Sum& sample = part_of<Sum>(v[i % POINTS], i / POINTS);
        sample = live >> i & 1 ? sample * down - offset * down : Sum{};
      }
      block.convolve(v, shared);
      const Sum level = offset * down * block.filter.total;
#pragma unroll
      for (int i = 0; i < OWNED; i++) {
        if (by_transform >> i & 1) row.put(block.first_out + in_block(i), (part_of<Sum>(v[i % POINTS], i / POINTS) + level) * up);
      }
    }
    each(due & ~by_transform, [&](int i) {
      const i64 lag = block.lag + in_block(i);
      Sum sum{};
      if (peak == infinity) add_marked_terms(sum, row, lag, [&](int n, int end) { return marks.next(mark_of(i) + n, mark_of(i) + end) - mark_of(i); });
      add_marked_terms(sum, row, lag, [&](int n, int end) {
        for (n = max(n, first_bad); n <= last_bad && n < end; n++) {
          if (!is_finite(row.h.at(n))) return n;
        }
        return end;
      });
      row.put(block.first_out + in_block(i), is_finite(sum) ? row.plain(lag, 0, taps) : sum);
    });
    pending &= ~due, live &= ~loud;
  }
}

template <typename C, int BITS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(1 << (BITS - 4), BLOCKS_PER_SM) overlap_save(HT_CORRELATION_PARAMETERS, const i64 offset, const i64 tiles) {
  using Block = Segments<C, BITS>;
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  constexpr int THREADS = Block::THREADS, OWNED = Block::SEGMENTS * POINTS;
  extern __shared__ __align__(16) char shared[];
  __shared__ Real peaks[WARP];
  if (is_ruled_out<C>(scratch, g)) return;
  const Block block = Block::of_block(x, h, y, scratch + offset, g, tiles);
  const int t = threadIdx.x;

  // With 63 taps, every window holds one of the runs of 32 samples that a warp loads together.
  const bool is_whole = block.lag >= 0 && block.outputs == Block::SEGMENTS * block.step && block.lag + block.outputs + g.taps - 1 <= g.length;
  if (is_whole && g.taps >= 2 * WARP - 1) {
    Points<Real> v;
#pragma unroll
    for (int i = 0; i < OWNED; i++) part_of<Sum>(v[i % POINTS], i / POINTS) = block.row.x.at(block.lag + t + i / POINTS * block.step + i % POINTS * THREADS);
    const Sum level = block.guess_offset();
    const bool filter_is_finite = block.filter.last_bad < 0;

    // Each run must hold a sample near its warp's mean square, and the warps must be alike. A NaN fails.
    Real energy = 0;
#pragma unroll
    for (int k = 0; k < POINTS; k++) energy += v[k].re * v[k].re, energy += v[k].im * v[k].im;
    energy = warp_sum(energy);
    const Real threshold = sqrtf(float(energy) * (1.0f / (16 * WARP * OWNED)));
    unsigned loud = ~0u >> (32 - OWNED);
    if (t < WARP || g.taps < THREADS + WARP) {  // A longer window holds one of the first warp's runs.
      loud = 0;
#pragma unroll
      for (int i = 0; i < OWNED; i++) {
        if (magnitude(part_of<Sum>(v[i % POINTS], i / POINTS)) > threshold) loud |= 1u << i;
      }
    }
    const bool is_even = __reduce_or_sync(ALL_LANES, loud) == ~0u >> (32 - OWNED) && energy > 1e-30f && energy < 1e30f;
    if (t % WARP == 0) peaks[t / WARP] = is_even ? energy : 0;
    __syncthreads();
    const Real other = peaks[t % (THREADS / WARP)];
    if (__all_sync(ALL_LANES, other * 16 > warp_max(other)) && filter_is_finite) {
      if (magnitude(level) > 0) {
#pragma unroll
        for (int i = 0; i < OWNED; i++) part_of<Sum>(v[i % POINTS], i / POINTS) += level * Real(-1);
      }
      block.convolve(v, shared);
      const Sum restored = level * block.filter.total;
#pragma unroll
      for (int i = 0; i < OWNED; i++) {
        if (t + i % POINTS * THREADS < block.step) {
          block.row.put(block.first_out + t + i / POINTS * block.step + i % POINTS * THREADS, part_of<Sum>(v[i % POINTS], i / POINTS) + restored);
        }
      }
      return;
    }
  }
  in_rounds<C, BITS>(x, h, y, scratch + offset, g, tiles);
}

}  // namespace halotile
