// The largest magnitudes of two integer inputs, which decide how an FFT can be exact. See is_ruled_out.
#include "ops/signal/kernels/shape.cuh"

namespace halotile {

#define HT_RANGE_PARAMETERS HT_CORRELATION_PARAMETERS, const __grid_constant__ Shape<RANK> shape

template <typename C, int RANK>
__global__ void clear_range(HT_RANGE_PARAMETERS) {
  if (threadIdx.x == 0) *reinterpret_cast<Range*>(scratch + g.range_at) = {};
}

template <typename C, int RANK>
__global__ void measure_range(HT_RANGE_PARAMETERS) {
#pragma unroll 1
  for (int of_h = 0; of_h < 2; of_h++) {
    const i64 elements = of_h ? g.rows / g.rows_per_filter * g.taps : g.rows * g.length;
    double largest = 0;
    for (i64 i = thread_in_grid(); i < elements; i += threads_in_grid()) {
      i64 owner = i;
      const i64 offset = shape.pop_input(owner, of_h);
      const Row<C> row(x, h, y, g, of_h ? owner * g.rows_per_filter : owner);
      largest = fmax(largest, fabs(of_h ? row.h.read(offset) : row.x.read(offset)));
    }
    largest = warp_max(largest);
    auto* const overall = reinterpret_cast<Range*>(scratch + g.range_at)->largest + of_h;
    if (threadIdx.x % WARP == 0 && largest > 0) atomicMax(overall, __double2ull_ru(largest));
  }
}

// The formula itself, for N-d sums that no split makes exact. `lanes` threads, 1 or 32, share an output.
template <typename C, int RANK>
__global__ void sum_integers(HT_RANGE_PARAMETERS, const i64 lanes) {
  using Sum = typename C::Sum;
  if (is_ruled_out<C>(scratch, g)) return;
  const int lane = threadIdx.x % int(lanes);
  for (i64 i = thread_in_grid() / lanes; i < g.rows * g.count; i += threads_in_grid() / lanes) {
    i64 index = i, j[RANK], lines = 1;
    const i64 offset = shape.pop_output(index, j);
    const Row<C> row(x, h, y, g, index);
#pragma unroll
    for (int a = 1; a < RANK; a++) lines *= shape.axis[a].window(j[a], true).size();
    Sum sum = 0;
    for (i64 line = 0; line < lines; line++) {
      const SampleAxis& along = shape.axis[0];
      i64 rest = line, x_offset = (along.first + j[0]) * along.x_step, h_offset = 0;
#pragma unroll
      for (int a = 1; a < RANK; a++) {
        const Span taps = shape.axis[a].window(j[a], true);
        const i64 n = taps.from + pop(rest, taps.size());
        x_offset += (shape.axis[a].first + j[a] + n) * shape.axis[a].x_step, h_offset += n * shape.axis[a].h_step;
      }
      const Span taps = along.window(j[0], true);
      for (i64 n = taps.from + lane; n < taps.to; n += lanes) {
        sum += row.x.read(x_offset + n * along.x_step) * row.h.read(h_offset + n * along.h_step);
      }
    }
    if (lanes > 1) sum = warp_sum(sum);
    if (lane == 0) row.y[offset] = sum;
  }
}

}  // namespace halotile
