// Overlap-save with transforms too large for a block. A segment is a matrix with rows of 4,096 points, and takes
// three passes over scratch memory: its columns are transformed; each row is twiddled, transformed, multiplied by the
// filter's and brought back; and the columns are brought back. A filter that is still too long goes in partitions.
#include "ops/signal/kernels/fft.cuh"
#include "ops/signal/kernels/marks.cuh"

namespace halotile {

constexpr int ROW_BITS = 12, ROW = 1 << ROW_BITS, ROW_THREADS = ROW / POINTS;
constexpr int TILE_BITS = 13, COLUMN_THREADS = (1 << TILE_BITS) / POINTS;

// One round: for each of the launch's rows, `transforms` of its transforms, with one partition of the filter.
struct Round {
  i64 height_bits, step, first_transform, transforms, filters, first_tap, taps, is_first, is_last;
  i64 per_block;  // The transforms that one block of multiply_rows takes.
  i64 signals_at, filters_at, carried_at, marks_at, mark_words;  // Offsets in the scratch memory.

  HT_INLINE Marks<4, i64> marks(char* scratch) const { return {reinterpret_cast<unsigned*>(scratch + marks_at) + 1, mark_words}; }
  HT_INLINE unsigned* any_mark(char* scratch) const { return reinterpret_cast<unsigned*>(scratch + marks_at); }
  // Row height - r of a real filter is the conjugate of row r, so only half are kept.
  template <typename Sum> HT_INLINE int filter_rows() const { return is_complex<Sum> ? 1 << height_bits : (1 << height_bits) / 2 + 1; }
};

HT_INLINE i64 filter_of(i64 row, const Lags& g) {
  i64 own = g.first_row + row, first = g.first_row;
  return pop(own, g.rows_per_filter), pop(first, g.rows_per_filter), own - first;
}

// A block's columns of one transform.
template <typename Real> struct Columns {
  Tile<Real> tile;
  i64 transform;
  int first;

  HT_INLINE Columns(char* shared, int height_bits)
      : tile{shared, TILE_BITS, TILE_BITS - height_bits}, transform(blockIdx.x >> (height_bits - 1)),
        first(blockIdx.x % (1 << (height_bits - 1)) << tile.low) {}

  HT_INLINE int column() const { return first + threadIdx.x % (1 << tile.low); }
  HT_INLINE int sample(int k) const { return (threadIdx.x >> tile.low) * ROW + column() + k * (ROW << (TILE_BITS - tile.low - 4)); }
};

template <typename C, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(COLUMN_THREADS, BLOCKS_PER_SM) transform_columns(HT_CORRELATION_PARAMETERS, const __grid_constant__ Round round) {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  if (is_ruled_out<C>(scratch, g)) return;
  const Columns<Real> columns(shared, round.height_bits);
  const i64 filter = columns.transform - g.rows * round.transforms;
  i64 index = columns.transform;
  const i64 first_out = (round.first_transform + pop(index, round.transforms)) * PARTS<Sum> * round.step;
  const Row<C> row(x, h, y, g, g.first_row + (filter < 0 ? index : filter * g.rows_per_filter));
  const i64 lag = g.first + first_out + round.first_tap;

  Points<Real> v = {};
  if (filter < 0) {
#pragma unroll
    for (int part = 0; part < PARTS<Sum>; part++) {
      const i64 start = lag + part * round.step, outputs = g.count - first_out - part * round.step;
      const int from = clamp_to(-start, 0, 1 << 30), to = outputs > 0 ? clamp_to(min(g.length - start, outputs + round.taps - 1), 0, 1 << 30) : 0;
#pragma unroll
      for (int k = 0; k < POINTS; k++) {
        if (columns.sample(k) >= from && columns.sample(k) < to) part_of<Sum>(v[k], part) = row.x.at(start + columns.sample(k));
      }
    }
  } else {
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      if (columns.sample(k) < int(round.taps)) part_of<Sum>(v[k], 0) = conjugate(row.h.at(round.first_tap + columns.sample(k)));
    }
  }
  unsigned bad = 0;
#pragma unroll
  for (int i = 0; i < PARTS<Sum> * POINTS; i++) {
    Sum& sample = part_of<Sum>(v[i % POINTS], i / POINTS);
    if (!is_finite(sample)) sample = {}, bad |= 1u << i;
  }
  if (bad) {
    atomicOr(round.any_mark(scratch), 1);
    const i64 base = filter < 0 ? index * g.length + lag : g.rows * g.length + filter * g.taps + round.first_tap;
    for (; bad; bad &= bad - 1) round.marks(scratch).set(base + (__ffs(bad) - 1) / POINTS * round.step + columns.sample((__ffs(bad) - 1) % POINTS));
  }

  columns.tile.forward(v);
  const int kept = filter < 0 ? 1 << round.height_bits : round.filter_rows<Sum>();
  auto* matrix = reinterpret_cast<Complex<Real>*>(scratch + (filter < 0 ? round.signals_at : round.filters_at));
  matrix += (filter < 0 ? columns.transform : filter) * kept * ROW + columns.column();
#pragma unroll
  for (int k = 0; k < POINTS; k++) {
    if (const int r = columns.tile.frequency(k); r < kept) matrix[r * ROW] = v[k];
  }
}

template <typename C, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(ROW_THREADS, BLOCKS_PER_SM) multiply_rows(HT_CORRELATION_PARAMETERS, const __grid_constant__ Round round) {
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  if (is_ruled_out<C>(scratch, g)) return;
  auto* const spectrum = reinterpret_cast<Complex<Real>*>(shared) + threadIdx.x;
  const Tile<Real> tile{shared + ROW * sizeof(Complex<Real>), ROW_BITS, 0};
  const int height = 1 << round.height_bits, r = blockIdx.x % height, bits = ROW_BITS + round.height_bits;
  const auto first = rotation(over_power_of_two<Real>(r * threadIdx.x, bits)), step = rotation(over_power_of_two<Real>(r * ROW_THREADS, bits));
  const i64 start = blockIdx.x / height * round.per_block, end = min(start + round.per_block, g.rows * round.transforms);

  // The filter's row takes a turn of the same loop, whenever the filter changes.
  for (i64 transform = start, held = -1; transform < end;) {
    i64 row = transform;
    pop(row, round.transforms);
    const i64 filter = filter_of(row, g);
    const int kept = round.filter_rows<typename C::Sum>();
    const bool is_filter = filter != held, is_mirrored = is_filter && r >= kept;
    auto* points = reinterpret_cast<Complex<Real>*>(scratch + (is_filter ? round.filters_at : round.signals_at)) + threadIdx.x;
    points += (is_filter ? filter * kept + (is_mirrored ? height - r : r) : transform * height + r) * ROW;

    Points<Real> v;
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = conjugate(points[k * ROW_THREADS], is_mirrored);
    twiddle<true>(v, step, first);
    tile.forward(v);
    if (is_filter) {
#pragma unroll
      for (int k = 0; k < POINTS; k++) spectrum[k * ROW_THREADS] = conjugate(v[k]) * over_power_of_two<Real>(1, bits);
      held = filter;
      __syncthreads();
      continue;
    }
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = v[k] * spectrum[k * ROW_THREADS];
    tile.inverse(v);
    twiddle<true>(v, conjugate(step), conjugate(first));
#pragma unroll
    for (int k = 0; k < POINTS; k++) points[k * ROW_THREADS] = v[k];
    transform++;
  }
}

template <typename C, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(COLUMN_THREADS, BLOCKS_PER_SM) restore_columns(HT_CORRELATION_PARAMETERS, const __grid_constant__ Round round) {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  if (is_ruled_out<C>(scratch, g)) return;
  const Columns<Real> columns(shared, round.height_bits);
  const auto* matrix = reinterpret_cast<const Complex<Real>*>(scratch + round.signals_at) + (columns.transform << round.height_bits) * ROW + columns.column();
  Points<Real> v;
#pragma unroll
  for (int k = 0; k < POINTS; k++) v[k] = matrix[columns.tile.frequency(k) * ROW];
  columns.tile.inverse(v);

  i64 index = columns.transform;
  const i64 first_out = (round.first_transform + pop(index, round.transforms)) * PARTS<Sum> * round.step;
  const Row<C> row(x, h, y, g, g.first_row + index);
#pragma unroll
  for (int part = 0; part < PARTS<Sum>; part++) {
    const i64 start = first_out + part * round.step, lag = g.first + start;
    const int outputs = clamp_to(g.count - start, 0, round.step);
    const int from = clamp_to(1 - g.taps - lag, 0, outputs), to = clamp_to(g.length - lag, 0, outputs);  // Elsewhere nothing overlaps.
    // Sums are carried from partition to partition at full precision.
    Sum* carried = reinterpret_cast<Sum*>(scratch + round.carried_at) + index * g.count + start;
    if (!round.is_first) {
#pragma unroll
      for (int k = 0; k < POINTS; k++) {
        if (columns.sample(k) < outputs) part_of<Sum>(v[k], part) += carried[columns.sample(k)];
      }
    }
#pragma unroll
    for (int k = 0; k < POINTS; k++) {
      const int j = columns.sample(k);
      if (j < outputs && !round.is_last) carried[j] = part_of<Sum>(v[k], part);
      if (j < outputs && round.is_last) row.put(start + j, j >= from && j < to ? part_of<Sum>(v[k], part) : Sum{});
    }
  }
}

template <typename C> __global__ void clear_marks(HT_CORRELATION_PARAMETERS, const __grid_constant__ Round round) {
  const i64 words = round.marks(scratch).level(4) - round.any_mark(scratch);
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < words; i += i64(gridDim.x) * blockDim.x) round.any_mark(scratch)[i] = 0;
}

template <typename C> __global__ void apply_marks(HT_CORRELATION_PARAMETERS, const __grid_constant__ Round round) {
  if (!*round.any_mark(scratch)) return;
  const auto marks = round.marks(scratch);
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < g.rows * g.count; i += i64(gridDim.x) * blockDim.x) {
    i64 index = i;
    const i64 j = pop(index, g.count), lag = g.first + j;
    const Row<C> row(x, h, y, g, g.first_row + index);
    typename C::Sum sum{};
#pragma unroll 1
    for (int operand = 0; operand < 2; operand++) {
      const i64 base = operand ? g.rows * g.length + filter_of(index, g) * g.taps : index * g.length + lag;
      add_marked_terms(sum, row, lag, [&](i64 n, i64 end) { return marks.next(base + n, base + end) - base; });
    }
    if (!is_finite(sum)) row.put(j, sum);
  }
}

}  // namespace halotile
