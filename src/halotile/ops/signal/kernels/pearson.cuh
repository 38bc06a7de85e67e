// Pearson's coefficient: the filter is centred and scaled to unit norm, and each sum is divided by its window's norm.
//
// A window's moments are taken in float64 about one of its own samples, and only over its own samples. So nothing
// cancels, a loud neighbour leaves no trace, and a flat window gives exactly 0.
#include "ops/signal/kernels/correlation.cuh"

namespace halotile {

constexpr int RUN = 16;  // Consecutive results a thread, which share the common part of their windows.

template <typename Sum> HT_INLINE double inner(Sum a, Sum b) {
  if constexpr (is_complex<Sum>) return a.re * b.re + a.im * b.im;
  else return a * b;
}

template <typename Sum> struct Moments {
  Sum pivot, sum;
  double squares;

  HT_INLINE void add(Sum sample) { sum += sample - pivot, squares += inner(sample - pivot, sample - pivot); }
  HT_INLINE void add(const Moments& other, double count) {
    const Sum shift = other.pivot - pivot;
    sum += other.sum + shift * count, squares += other.squares + 2 * inner(shift, other.sum) + count * inner(shift, shift);
  }
  HT_INLINE double norm(double count) const { return sqrt(fabs(squares - inner(sum, sum) / count)); }
};

// Long windows use a table with the moments of each `chunk` samples: every row's for x, then every filter's.
struct Table {
  i64 chunk, x_chunks, h_chunks, filters, table_at, centred_at, sums_at;

  template <typename Sum> HT_INLINE Moments<Sum>* entries(char* scratch) const { return reinterpret_cast<Moments<Sum>*>(scratch + table_at); }
};

template <typename Sum, typename Samples>
HT_INLINE Moments<Sum> moments_of(const Samples& samples, i64 from, i64 to, const Moments<Sum>* table, i64 chunk) {
  Moments<Sum> moments{samples.padded(from)};
  const i64 low = max(from, 0ll), high = max(min(to, samples.length), low);
  moments.add(Moments<Sum>{}, to - from - (high - low));  // The zeros beyond the ends.
  const i64 first = (low + chunk - 1) / chunk, end = high / chunk, left = first < end ? first * chunk : high;
  // Outwards from the chunks, so that a warp's lanes read the same sample.
  for (i64 i = left - 1; i >= low; i--) moments.add(samples.at(i));
  for (i64 i = first; i < end; i++) moments.add(table[i], chunk);
  for (i64 i = max(end * chunk, left); i < high; i++) moments.add(samples.at(i));
  return moments;
}

template <typename C> __global__ void tabulate(HT_CORRELATION_PARAMETERS, const Table table) {
  using Sum = typename C::Sum;
  const i64 entry = i64(blockIdx.x) * (blockDim.x / WARP) + threadIdx.x / WARP, of_x = g.rows * table.x_chunks;
  if (entry >= of_x + table.filters * table.h_chunks) return;
  i64 index = entry < of_x ? entry : entry - of_x;
  const i64 start = pop(index, entry < of_x ? table.x_chunks : table.h_chunks) * table.chunk;
  const Row<C> row(x, h, y, g, entry < of_x ? index : index * g.rows_per_filter);
  const auto sample = [&](i64 i) { return entry < of_x ? row.x.at(start + i) : row.h.at(start + i); };
  Moments<Sum> moments{sample(0)};
  for (i64 i = threadIdx.x % WARP; i < table.chunk; i += WARP) moments.add(sample(i));
  moments.sum = warp_sum(moments.sum), moments.squares = warp_sum(moments.squares);
  if (threadIdx.x % WARP == 0) table.entries<Sum>(scratch)[entry] = moments;
}

template <typename C> __global__ void centre_filter(HT_CORRELATION_PARAMETERS, const Table table) {
  using Sum = typename C::Sum;
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 runs = ceil_div(g.taps, RUN), own = pop(index, runs);
  if (index >= table.filters) return;
  const Row<C> row(x, h, y, g, index * g.rows_per_filter);
  const auto moments = moments_of(row.h, 0, g.taps, table.entries<Sum>(scratch) + g.rows * table.x_chunks + index * table.h_chunks, table.chunk);
  const double norm = moments.norm(g.taps), scale = norm == 0 ? 0 : 1 / norm;
  for (i64 n = own; n < g.taps; n += runs) {
    reinterpret_cast<Sum*>(scratch + table.centred_at)[index * g.taps + n] = (row.h.at(n) - moments.pivot - moments.sum * (1.0 / g.taps)) * scale;
  }
}

// The sums are in y, unless that is too narrow to hold them.
template <typename C> __global__ void divide_by_norms(HT_CORRELATION_PARAMETERS, const Table table) {
  using Sum = typename C::Sum;
  const int run = min(g.taps, i64(RUN));
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 first_out = pop(index, ceil_div(g.count, run)) * run, lag = g.first + first_out;
  if (index >= g.rows) return;
  const Row<C> row(x, h, y, g, index);
  auto right = moments_of(row.x, lag + run - 1, lag + g.taps, table.entries<Sum>(scratch) + index * table.x_chunks, table.chunk);
  Moments<Sum> left[RUN], gathered{right.pivot};
#pragma unroll
  for (int i = RUN - 1; i >= 0; i--) {
    if (i < run - 1) gathered.add(row.x.padded(lag + i));
    left[i] = gathered;
  }
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    if (i >= run || first_out + i >= g.count) break;
    if (i) right.add(row.x.padded(lag + g.taps - 1 + i));
    const double norm = Moments<Sum>{{}, left[i].sum + right.sum, left[i].squares + right.squares}.norm(g.taps);
    Sum sum;
    if constexpr (is_16_bit_float<typename C::Y>) sum = reinterpret_cast<const float*>(scratch + table.sums_at)[index * g.count + first_out + i];
    else sum = convert<Sum>(row.y[(first_out + i) * row.y_step]);
    const double size = sqrt(inner(sum, sum));
    row.put(first_out + i, norm == 0 ? Sum{} : sum * (1 / (size > norm ? size : norm)));
  }
}

}  // namespace halotile
