// Long filters whose transforms are too large for a block. A transform is a matrix in scratch memory, and takes three
// passes: its columns are transformed; each row is twiddled, transformed, multiplied, summed and brought back; and the
// columns are brought back and finished.
//
// a has a matrix for each tile and product, and b for each filter and product. A tile's sums replace its first.
#include "ops/depthwise/long/kernels/products.cuh"
#include "ops/depthwise/long/kernels/samples.cuh"

namespace halotile {

// A block's 2^COLUMN_BITS columns of one matrix.
template <int HEIGHT_BITS, int ROW_BITS, int COLUMN_BITS>
struct Strip {
  static constexpr int THREADS = THREADS_FOR<HEIGHT_BITS + COLUMN_BITS>, APART = THREADS_FOR<HEIGHT_BITS + ROW_BITS>;
  static constexpr int COLUMNS = 1 << COLUMN_BITS, STRIPS = 1 << (ROW_BITS - COLUMN_BITS);

  static HT_INLINE unsigned matrix() { return blockIdx.x / STRIPS; }
  static HT_INLINE int column() { return blockIdx.x % STRIPS * COLUMNS + threadIdx.x % COLUMNS; }
  static HT_INLINE int first_sample() { return (threadIdx.x / COLUMNS << ROW_BITS) + column(); }

  template <typename R>
  static HT_INLINE Tile<R> tile(char* shared) {
    return {shared, HEIGHT_BITS + COLUMN_BITS, COLUMN_BITS};
  }

  // Calls visit(point, k) for the place of each transformed v[k].
  template <typename Point, typename R, typename Visit>
  static HT_INLINE void each_point(Point* matrices, i64 matrix, const Tile<R>& tile, Visit visit) {
    Point* const first = matrices + (matrix << (HEIGHT_BITS + ROW_BITS)) + (tile.frequency(0) << ROW_BITS) + column();
#pragma unroll
    for (int k = 0; k < POINTS; k++) visit(first[(tile.frequency(k) - tile.frequency(0)) << ROW_BITS], k);
  }
};

template <typename In, bool IS_A, typename S, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(S::THREADS, BLOCKS_PER_SM)
    split_columns(HT_SOURCE(In, in), unsigned* flag, Complex<typename In::R>* matrices, HT_JOB) {
  using R = typename In::R;
  extern __shared__ __align__(16) char shared[];
  unsigned owner = S::matrix();
  const unsigned product = job.products.pop(owner);
  const Segment segment = IS_A ? job.of_a(job.tile(owner), product) : job.of_b(owner, product);
  Points<R> v;
  In{in, IS_A ? job.a : job.b, in_gate, job.a_gate}.template load<S::APART>(v, segment, S::first_sample(), flag);
  const auto tile = S::template tile<R>(shared);
  tile.forward(v);
  S::each_point(matrices, S::matrix(), tile, [&](Complex<R>& point, int k) { point = v[k]; });
}

template <typename R, typename Out, typename S, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(S::THREADS, BLOCKS_PER_SM)
    join_columns(const Complex<R>* matrices, HT_SINK(Out), HT_JOB) {
  extern __shared__ __align__(16) char shared[];
  const auto tile = S::template tile<R>(shared);
  Points<R> v;
  S::each_point(matrices, S::matrix() * job.products.value, tile,
                [&](const Complex<R>& point, int k) { v[k] = point; });
  tile.inverse(v);
  Out{bias, out_gate, residual, out}.template store<S::APART>(v, job, job.tile(S::matrix()), S::first_sample());
}

// The same row of each of some matrices.
template <typename R, int BITS>
struct MatrixRows {
  int row, height_bits;
  Complex<R> first = rotation(over_power_of_two<R>(row * threadIdx.x, BITS + height_bits));
  Complex<R> step = small_rotation(over_power_of_two<R>(row * THREADS_FOR<BITS>, BITS + height_bits));

  template <typename Point>
  HT_INLINE Point* of(Point* matrices, i64 matrix) const {
    return matrices + ((matrix << height_bits) + row << BITS);
  }

  HT_INLINE void load(Points<R>& v, const Complex<R>* matrices, i64 matrix) const {
    read_points<BITS>(v, of(matrices, matrix));
    twiddle(v, step, first);
  }
};

// Finishes the transforms of b in place, for the tiles that share them.
template <typename R, int BITS, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(THREADS_FOR<BITS>, BLOCKS_PER_SM) row_spectra(Complex<R>* b, const int height_bits) {
  extern __shared__ __align__(16) char shared[];
  const MatrixRows<R, BITS> rows{int(blockIdx.x & (1 << height_bits) - 1), height_bits};
  Points<R> v;
  rows.load(v, b, blockIdx.x >> height_bits);
  Tile<R>{shared, BITS, 0}.forward(v);
  write_points<BITS>(v, rows.of(b, blockIdx.x >> height_bits));
}

template <typename R, int BITS>
struct RowFactors {
  MatrixRows<R, BITS> rows;
  const Complex<R>*a, *b;
  unsigned first_of_a, first_of_b;

  HT_INLINE bool is_empty(unsigned) const { return false; }
  HT_INLINE void load_a(Points<R>& v, unsigned product) const { rows.load(v, a, first_of_a + product); }
  HT_INLINE void load_b(Points<R>& v, unsigned product) const { rows.load(v, b, first_of_b + product); }
  HT_INLINE const Complex<R>* spectrum(unsigned product) const { return rows.of(b, first_of_b + product); }
};

// A block for each row of each tile.
template <typename R, int BITS, bool STORED, bool MANY, int BLOCKS_PER_SM>
__global__ void __launch_bounds__(THREADS_FOR<BITS>, BLOCKS_PER_SM)
    convolve_rows(Complex<R>* a, const Complex<R>* b, const int height_bits, HT_JOB) {
  extern __shared__ __align__(16) char shared[];
  // Members come faster than rows, so that a row of b is still in the cache for all but the first.
  unsigned rest = blockIdx.x;
  const unsigned member = job.members.pop(rest), number = (rest >> height_bits) * job.members.value + member;
  const unsigned products = job.products.value;
  const MatrixRows<R, BITS> rows{int(rest & (1 << height_bits) - 1), height_bits};
  const RowFactors<R, BITS> factors{rows, a, b, number * products, job.tile(number).filter * products};
  Points<R> v;
  sum_products<BITS, STORED, MANY>(v, factors, 0, products, shared);
  twiddle(v, conjugate(rows.step), conjugate(rows.first));
  write_points<BITS>(v, rows.of(a, factors.first_of_a));
}

}  // namespace halotile
