// Overlap-save with transforms too large for a block, at any rank. A transform is a matrix, and takes three passes over
// scratch memory: its columns are transformed; each row is twiddled, transformed, multiplied by the filter's and
// brought back; and the columns are brought back. A filter that is still too large goes in partitions.
#include "ops/signal/kernels/boxes.cuh"
#include "ops/signal/kernels/schedule.cuh"

namespace halotile {

constexpr int TILE_BITS = 13, COLUMN_THREADS = (1 << TILE_BITS) / POINTS;

// One round: for each of the launch's rows, some of its transforms, with one partition of the filter.
struct Round {
  Schedule schedule;
  int height_bits, row_bits;
  i64 first_transform, partition;
  i64 per_block;                         // The transforms that one block of multiply_rows takes.
  i64 signals_at, carried_at, marks_at;  // Offsets in the scratch memory.

  // Row height - r of a real filter is the conjugate of row r, so only half are kept.
  template <typename Sum>
  HT_INLINE int filter_rows() const {
    return is_complex<Sum> ? 1 << height_bits : (1 << height_bits) / 2 + 1;
  }
};

#define HT_ROUND_PARAMETERS HT_CORRELATION_PARAMETERS, const __grid_constant__ Round round

// A block's columns of one transform. The signals' transforms come first, and then the filters'.
template <typename C>
struct Columns {
  using Point = Complex<typename C::Real>;
  const Round& round;
  Tile<typename C::Real> tile;
  Turn turn;
  int filter;  // Negative for a signal.
  unsigned column;

  HT_INLINE Columns(char* shared, const Round& round)
      : round(round), tile{shared, TILE_BITS, TILE_BITS - round.height_bits} {
    __builtin_assume(round.height_bits >= 4 && round.height_bits <= 11);
    const int block_bits = round.row_bits - tile.low;  // Of the blocks that one transform takes.
    const Schedule& schedule = round.schedule;
    filter = (blockIdx.x >> block_bits) - schedule.turns;
    unsigned block = blockIdx.x;
    const unsigned channel = filter < 0 ? schedule.channels.pop(block) : 0;
    turn = schedule.turn((block >> block_bits) * schedule.channels.value + channel);
    column = ((block & (1 << block_bits) - 1) << tile.low) + (threadIdx.x & (1 << tile.low) - 1);
  }

  HT_INLINE unsigned signal() const { return turn.row * round.schedule.transforms.value + turn.transform; }

  // Calls visit(k, row, point) for the place of each transformed v[k], in a matrix of which `rows` rows are kept.
  template <typename Visit>
  HT_INLINE void each_point(char* matrices, i64 matrix, int rows, Visit visit) const {
    Point* const top = settled(reinterpret_cast<Point*>(matrices) + (matrix * rows << round.row_bits) + column);
#pragma unroll
    for (int k = 0; k < POINTS; k++) visit(k, tile.frequency(k), top[unsigned(tile.frequency(k)) << round.row_bits]);
  }

  template <typename T>
  HT_INLINE TileAccess<C, T> access(const T& tiling, char* scratch, const Lags& g) const {
    auto* const any_mark = reinterpret_cast<unsigned*>(scratch + round.marks_at);
    const int first = (threadIdx.x >> tile.low << round.row_bits) + column;
    return {tiling, g, {scratch, g}, any_mark, first, 1 << (round.row_bits + round.height_bits - 4)};
  }

  HT_INLINE unsigned tile_in(int part) const {
    return (round.first_transform + turn.transform) * PARTS<typename C::Sum> + part;
  }
};

template <typename C, typename T, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(COLUMN_THREADS, BLOCKS_PER_SM)
    transform_columns(HT_ROUND_PARAMETERS, const __grid_constant__ T tiling) {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  extern __shared__ __align__(16) char shared[];
  __shared__ Box<T::RANK> boxes[PARTS<Sum>];
  if (is_ruled_out<C>(scratch, g)) return;
  const Columns<C> columns(shared, round);
  const int filter = columns.filter;
  if (threadIdx.x < PARTS<Sum>) {
    const Row<C> row(x, h, y, g, filter < 0 ? g.first_row + columns.turn.row : row_with_filter(filter, g));
    boxes[threadIdx.x] = filter < 0 ? tiling.samples(columns.tile_in(threadIdx.x), round.partition, row.x.start - x)
                                    : tiling.taps(round.partition, row.h.start - h);
  }
  __syncthreads();

  Points<Real> v;
  const auto access = columns.access(tiling, scratch, g);
  filter < 0 ? access.load_samples(v, x, boxes) : access.load_taps(v, h, boxes);
  columns.tile.forward(v);
  const int kept = filter < 0 ? 1 << round.height_bits : round.filter_rows<Sum>();
  char* const matrices = scratch + (filter < 0 ? round.signals_at : round.schedule.filters_at);
  columns.each_point(matrices, filter < 0 ? columns.signal() : filter, kept, [&](int k, int row, Complex<Real>& point) {
    if (row < kept) point = v[k];
  });
}

template <typename C, int ROW_BITS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__((1 << ROW_BITS) / POINTS, BLOCKS_PER_SM) multiply_rows(HT_ROUND_PARAMETERS) {
  using Real = typename C::Real;
  constexpr int ROW = 1 << ROW_BITS, ROW_THREADS = ROW / POINTS;
  extern __shared__ __align__(16) char shared[];
  if (is_ruled_out<C>(scratch, g)) return;
  auto* const spectrum = reinterpret_cast<Complex<Real>*>(shared) + threadIdx.x;
  const Tile<Real> tile{shared + ROW * sizeof(Complex<Real>), ROW_BITS, 0};
  const int height = 1 << round.height_bits, r = blockIdx.x % height, bits = ROW_BITS + round.height_bits;
  const auto first = rotation(over_power_of_two<Real>(r * threadIdx.x, bits)),
             step = rotation(over_power_of_two<Real>(r * ROW_THREADS, bits));
  const i64 start = blockIdx.x / height * round.per_block,
            end = min(start + round.per_block, i64(round.schedule.turns));

  // The filter's row takes a turn of the same loop, whenever the filter changes.
  for (i64 transform = start, held = -1; transform < end;) {
    const i64 filter = filter_of(round.schedule.transforms.divide(transform), g);
    const int kept = round.filter_rows<typename C::Sum>();
    const bool is_filter = filter != held, is_mirrored = is_filter && r >= kept;
    auto* points =
        reinterpret_cast<Complex<Real>*>(scratch + (is_filter ? round.schedule.filters_at : round.signals_at)) +
        threadIdx.x;
    points += (is_filter ? filter * kept + (is_mirrored ? height - r : r) : transform * height + r) * ROW;

    Points<Real> v;
#pragma unroll
    for (int k = 0; k < POINTS; k++) v[k] = conjugate(points[k * ROW_THREADS], is_mirrored);
    twiddle(v, step, first);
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
    twiddle(v, conjugate(step), conjugate(first));
#pragma unroll
    for (int k = 0; k < POINTS; k++) points[k * ROW_THREADS] = v[k];
    transform++;
  }
}

// Sums go from partition to partition at full precision: in y if it can hold them, or else in a gapless array.
template <typename C, typename T, bool PARTITIONED, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(COLUMN_THREADS, BLOCKS_PER_SM)
    restore_columns(HT_ROUND_PARAMETERS, const __grid_constant__ T tiling) {
  using Sum = typename C::Sum;
  using Real = typename C::Real;
  constexpr bool ADDS_TO_Y = PARTITIONED && is_same<typename C::Y, Sum>;
  constexpr bool CARRIES = PARTITIONED && !ADDS_TO_Y && !is_integer<typename C::Y>;
  extern __shared__ __align__(16) char shared[];
  __shared__ Box<T::RANK> outputs[PARTS<Sum>], earlier[PARTS<Sum>], carried[PARTS<Sum>];
  if (is_ruled_out<C>(scratch, g)) return;
  const Columns<C> columns(shared, round);
  Points<Real> v;
  columns.each_point(scratch + round.signals_at, columns.signal(), 1 << round.height_bits,
                     [&](int k, int, const Complex<Real>& point) { v[k] = point; });

  const auto y_steps = tiling.template y_steps<C>();
  const auto gapless_steps = tiling.gapless_steps();
  if (const int part = threadIdx.x; part < PARTS<Sum>) {
    const i64 index = columns.turn.row;
    const unsigned tile = columns.tile_in(part), partition = PARTITIONED ? round.partition : 0;
    const i64 start = Row<C>(x, h, y, g, g.first_row + index).y - y;
    outputs[part] = tiling.outputs(tile, partition, start, y_steps);
    if constexpr (ADDS_TO_Y) earlier[part] = tiling.outputs(tile, partition, start, y_steps, true);
    if constexpr (CARRIES) {
      carried[part] = tiling.outputs(tile, partition, index * g.count, gapless_steps);
      earlier[part] = tiling.outputs(tile, partition, index * g.count, gapless_steps, true);
    }
  }
  __syncthreads();
  columns.tile.inverse(v);

  const auto access = columns.access(tiling, scratch, g);
  if constexpr (CARRIES) {
    Sum* const sums = reinterpret_cast<Sum*>(scratch + round.carried_at);
    if (round.partition > 0) access.add_earlier(v, sums, earlier, gapless_steps);
    access.keep(v, sums, carried);
  } else if constexpr (ADDS_TO_Y) {
    if (round.partition > 0) access.add_earlier(v, y, earlier, y_steps);
  }
  access.store(v, y, outputs, round.partition > 0);
}

}  // namespace halotile
