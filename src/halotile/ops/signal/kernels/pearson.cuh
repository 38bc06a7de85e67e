// Pearson's coefficient: the filter is centred and scaled to unit norm, and each sum is divided by its window's norm.
//
// A sum's error follows the loudest sample that met it: in its window, or for a long FFT anywhere in its transform.
// Where a window's norm is too small beside that, or too near the ends of the exponent's range, its run of outputs
// is marked as doubtful. The last kernel works those runs out again, by a direct sum at their own scale.
#include "ops/signal/kernels/moments.cuh"

namespace halotile {

constexpr int RUN = 16;           // Consecutive results, which share the common part of their windows.
constexpr int TRUSTED_BITS = 22;  // A sum is good to 2^-46 of the loudest sample, so a coefficient is good to 2^-24.
constexpr int CANCELLED_BITS = 10;

// Sizes, and offsets in the scratch memory.
struct Table {
  i64 chunk, x_chunks, h_chunks, filters;  // Long windows use the moments of each `chunk` samples.
  i64 group, groups;                       // The outputs of one long transform, and how many a row has. Or 0.
  i64 x_moments_at, h_moments_at, chunk_loudness_at, group_loudness_at, centred_at, sums_at, doubts_at;
};

template <typename T>
HT_INLINE T* area(char* scratch, i64 offset) {
  return reinterpret_cast<T*>(scratch + offset);
}
HT_INLINE i64 warp_in_grid() { return i64(blockIdx.x) * (blockDim.x / WARP) + threadIdx.x / WARP; }
HT_INLINE int run_length(const Lags& g) { return min(g.taps, i64(RUN)); }

// A warp for each chunk of x.
template <typename C>
__global__ void measure_signal(HT_CORRELATION_PARAMETERS, const Table table) {
  using Sum = typename C::Sum;
  i64 index = warp_in_grid();
  const i64 start = pop(index, table.x_chunks) * table.chunk;
  if (index >= g.rows) return;
  const Row<C> row(x, h, y, g, index);
  Moments<Sum> moments{row.x.at(start)};
  int finite = SILENT;  // Transforms leave the other samples out.
  for (i64 i = start + threadIdx.x % WARP; i < min(start + table.chunk, g.length); i += WARP) {
    const Sum sample = row.x.at(i);
    moments.add(sample);
    if (is_finite(sample)) finite = max(finite, loudness_of(sample));
  }
  moments.gather();
  finite = __reduce_max_sync(ALL_LANES, finite);
  if (threadIdx.x % WARP) return;
  area<Moments<Sum>>(scratch, table.x_moments_at)[warp_in_grid()] = moments;
  area<int>(scratch, table.chunk_loudness_at)[warp_in_grid()] = finite;
}

// A warp for each group of outputs.
template <typename C>
__global__ void measure_groups(HT_CORRELATION_PARAMETERS, const Table table) {
  i64 row = warp_in_grid();
  const i64 lag = g.first + pop(row, table.groups) * table.group;
  if (row >= g.rows) return;
  const i64 first = max(lag, 0ll) / table.chunk,
            end = min(ceil_div(max(lag + table.group + g.taps, 0ll), table.chunk), table.x_chunks);
  int loudness = SILENT;
  for (i64 i = first + threadIdx.x % WARP; i < end; i += WARP) {
    loudness = max(loudness, area<int>(scratch, table.chunk_loudness_at)[row * table.x_chunks + i]);
  }
  loudness = __reduce_max_sync(ALL_LANES, loudness);
  if (threadIdx.x % WARP == 0) area<int>(scratch, table.group_loudness_at)[warp_in_grid()] = loudness;
}

// A warp for each chunk of a filter, in this kernel and the next.
template <typename C>
__global__ void measure_filter(HT_CORRELATION_PARAMETERS, const Table table) {
  using Sum = typename C::Sum;
  i64 filter = warp_in_grid();
  const i64 start = pop(filter, table.h_chunks) * table.chunk;
  if (filter >= table.filters) return;
  const auto moments =
      tamed_moments<Sum>(Row<C>(x, h, y, g, filter * g.rows_per_filter).h, start, min(start + table.chunk, g.taps));
  if (threadIdx.x % WARP == 0) area<Moments<Sum>>(scratch, table.h_moments_at)[warp_in_grid()] = moments;
}

template <typename C>
__global__ void centre_filter(HT_CORRELATION_PARAMETERS, const Table table) {
  using Sum = typename C::Sum;
  const int lane = threadIdx.x % WARP;
  i64 filter = warp_in_grid();
  const i64 start = pop(filter, table.h_chunks) * table.chunk;
  if (filter >= table.filters) return;
  const Moments<Sum>* chunks = area<Moments<Sum>>(scratch, table.h_moments_at) + filter * table.h_chunks;
  int loudness = SILENT;
  for (i64 i = lane; i < table.h_chunks; i += WARP) loudness = max(loudness, chunks[i].loudness);
  const int exponent = taming_exponent(__reduce_max_sync(ALL_LANES, loudness));
  const auto rescaled = [&](i64 i) {
    return chunks[i].times(power_of_two(exponent - taming_exponent(chunks[i].loudness)));
  };
  Moments<Sum> whole{rescaled(0).pivot};
  for (i64 i = lane; i < table.h_chunks; i += WARP) whole.add(rescaled(i), min(table.chunk, g.taps - i * table.chunk));
  whole.gather();

  const double norm = whole.norm(g.taps), to_unit = norm == 0 ? 0 : 1 / norm;
  const Row<C> row(x, h, y, g, filter * g.rows_per_filter);
  for (i64 n = start + lane; n < min(start + table.chunk, g.taps); n += WARP) {
    const Sum centred = row.h.at(n) * power_of_two(exponent) - whole.pivot - whole.sum * (1.0 / g.taps);
    area<Sum>(scratch, table.centred_at)[filter * g.taps + n] = centred * to_unit;
  }
}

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

template <typename Sum>
HT_INLINE Sum coefficient(Sum sum, double norm) {
  const double size = sqrt(inner(sum, sum));
  return norm == 0 ? Sum{} : sum * (1 / (size > norm ? size : norm));
}

// `nearby` is the loudness of the samples outside the window that met its sum.
template <typename C>
HT_INLINE bool is_trusted(const Moments<typename C::Sum>& window, int nearby, double taps) {
  // Squares must stay within float64, and the sum within the type that it was kept in.
  constexpr int RANGE = is_same<real_t<typename C::Y>, double> ? 400 : 80;
  if (window.loudness == SILENT || window.loudness == NOT_FINITE) return true;
  if (window.squares == 0) return window.loudness > -400;
  const double norm = window.norm(taps),
               noise = power_of_two(max(window.loudness, nearby)) + sqrt(taps) * magnitude(window.pivot);
  return abs(window.loudness) < RANGE && norm > noise * power_of_two(-TRUSTED_BITS) &&
         norm * norm > window.squares * power_of_two(-CANCELLED_BITS);
}

// A thread for each run. The sums are in y, unless that is too narrow to hold them.
template <typename C>
__global__ void divide_by_norms(HT_CORRELATION_PARAMETERS, const Table table) {
  using Sum = typename C::Sum;
  const int run = run_length(g);
  const i64 own = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  i64 index = own;
  const i64 first_out = pop(index, ceil_div(g.count, run)) * run, lag = g.first + first_out;
  if (index >= g.rows) return;
  const Row<C> row(x, h, y, g, index);
  int nearby = SILENT;
  if (table.groups) {
    const int* groups = area<int>(scratch, table.group_loudness_at) + index * table.groups;
    nearby = max(groups[first_out / table.group], groups[(min(first_out + run, g.count) - 1) / table.group]);
  }

  auto right = moments_of(row.x, lag + run - 1, lag + g.taps,
                          area<Moments<Sum>>(scratch, table.x_moments_at) + index * table.x_chunks, table.chunk);
  Moments<Sum> left[RUN], gathered{right.pivot};
#pragma unroll
  for (int i = RUN - 1; i >= 0; i--) {
    if (i < run - 1) gathered.add(row.x.padded(lag + i));
    left[i] = gathered;
  }
  bool is_doubtful = false;
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    if (i >= run || first_out + i >= g.count) break;
    if (i) right.add(row.x.padded(lag + g.taps - 1 + i));
    const Moments<Sum> window{right.pivot, left[i].sum + right.sum, left[i].squares + right.squares,
                              max(left[i].loudness, right.loudness)};
    Sum sum;
    if constexpr (is_16_bit_float<typename C::Y>)
      sum = area<float>(scratch, table.sums_at)[index * g.count + first_out + i];
    else
      sum = convert<Sum>(row.y[(first_out + i) * row.y_step]);
    row.put(first_out + i, coefficient(sum, window.norm(g.taps)));
    is_doubtful |= !is_trusted<C>(window, nearby, g.taps);
  }
  area<bool>(scratch, table.doubts_at)[own] = is_doubtful;
}

// The warp sums the samples that all windows of the run hold. Then each of its first lanes finishes one window.
template <typename C>
HT_INLINE void redo_run(const Row<C>& row, const typename C::Sum* taps, const Lags& g, i64 first_out) {
  using Sum = typename C::Sum;
  const int lane = threadIdx.x % WARP, run = run_length(g);
  const i64 lag = g.first + first_out;
  const auto common = tamed_moments<Sum>(row.x, lag + run - 1, lag + g.taps);
  const int common_exponent = taming_exponent(common.loudness);
  Sum sums[RUN] = {}, sum{};
  for (i64 n = run - 1 + lane; n < g.taps; n += WARP) {
    const Sum deviation = row.x.padded(lag + n) * power_of_two(common_exponent) - common.pivot;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      if (i < run) sums[i] += deviation * taps[n - i];
    }
  }
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    const Sum total = warp_sum(sums[i]);
    if (i == lane) sum = total;
  }
  if (lane >= run || first_out + lane >= g.count) return;

  // The window's other taps lie before the common ones and after them.
  const auto other_tap = [&](int i) { return i < run - 1 - lane ? i : i + g.taps - (run - 1); };
  int loudness = common.loudness;
  for (int i = 0; i < run - 1; i++) loudness = max(loudness, loudness_of(row.x.padded(lag + lane + other_tap(i))));
  const int exponent = taming_exponent(loudness);
  auto window = common.times(power_of_two(exponent - common_exponent));
  sum = sum * power_of_two(exponent - common_exponent);
  for (int i = 0; i < run - 1; i++) {
    const Sum sample = row.x.padded(lag + lane + other_tap(i)) * power_of_two(exponent);
    window.add(sample);
    sum += (sample - window.pivot) * taps[other_tap(i)];
  }
  row.put(first_out + lane, coefficient(sum, window.norm(g.taps)));
}

// Doubtful runs lie together, so neighbouring ones go to different warps.
template <typename C>
__global__ void redo_doubtful(HT_CORRELATION_PARAMETERS, const Table table) {
  const i64 warps = i64(gridDim.x) * (blockDim.x / WARP), per_row = ceil_div(g.count, run_length(g)),
            runs = g.rows * per_row;
  for (i64 first = warp_in_grid(); first < runs; first += warps * WARP) {
    const i64 own = first + threadIdx.x % WARP * warps;
    for (unsigned due = __ballot_sync(ALL_LANES, own < runs && area<bool>(scratch, table.doubts_at)[own]); due;
         due &= due - 1) {
      i64 index = first + (__ffs(due) - 1) * warps;
      const i64 first_out = pop(index, per_row) * run_length(g);
      const auto* taps = area<typename C::Sum>(scratch, table.centred_at) + index / g.rows_per_filter * g.taps;
      redo_run(Row<C>(x, h, y, g, index), taps, g, first_out);
    }
  }
}

}  // namespace halotile
