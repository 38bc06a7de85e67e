// NaNs and infinities, for the transforms that load through boxes.cuh. Those read such a value as 0 and raise a flag.
// If it is up, find_marks makes bitmaps of them, and apply_marks gives the outputs that they reach their values.
#include "ops/signal/kernels/bitmaps.cuh"

namespace halotile {

constexpr int MARK_THREADS = 256, MARK_BLOCKS_PER_SM = 4;  // These kernels mostly wait, so they need many warps.

#define HT_MARK_PARAMETERS \
  HT_CORRELATION_PARAMETERS, const __grid_constant__ Shape<RANK> shape, const __grid_constant__ MarkArea area

// find_marks writes all of the lowest level.
template <typename C, int RANK>
__global__ void clear_marks(HT_MARK_PARAMETERS) {
  const Marks marks = area.marks(scratch, g);
  if (thread_in_grid() == 0) *area.any_mark(scratch) = *area.planes_in_use(scratch) = 0;
  for (i64 i = thread_in_grid(); i < marks.level(Marks::LEVELS) - marks.level(1); i += threads_in_grid())
    marks.level(1)[i] = 0;
}

template <typename C, int RANK>
__global__ void __launch_bounds__(MARK_THREADS, MARK_BLOCKS_PER_SM) find_marks(HT_MARK_PARAMETERS) {
  using Sum = typename C::Sum;
  if (!*area.any_mark(scratch)) return;
  const int lane = threadIdx.x % WARP;
  unsigned planes = 0;
#pragma unroll 1
  for (int of_h = 0; of_h < 2; of_h++) {
    const i64 length = shape.axis[0].extent(of_h), line_words = ceil_div(length, 32), pieces = ceil_div(length, PIECE);
    const i64 lines = (of_h ? area.filters * area.h_words : g.rows * area.x_words) / line_words;
    for (i64 i = thread_in_grid() / WARP; i < lines * pieces; i += threads_in_grid() / WARP) {
      i64 line = i;
      const i64 start = pop(line, pieces) * PIECE;
      i64 owner = line;
      const i64 offset = shape.pop_input(owner, of_h, 1);
      const Row<C> row(x, h, y, g, of_h ? row_with_filter(owner, g) : g.first_row + owner);
      const int words = min(line_words - start / 32, i64(WARP));
      const int elements = min(length - start, i64(PIECE));
      const i64 step = of_h ? shape.axis[0].h_step : shape.axis[0].x_step;
      i64 at = offset + (start + lane) * step;
      unsigned nans = 0, infinities = 0;  // Each lane keeps one word.
      for (int first = 0; first < words; first += AT_ONCE) {
        Sum values[AT_ONCE] = {};
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++, at += 32 * step) {
          if ((first + k) * 32 + lane >= elements) continue;
          values[k] = of_h ? convert<Sum>(row.h.start[at]) : convert<Sum>(row.x.start[at]);
        }
#pragma unroll
        for (int k = 0; k < AT_ONCE; k++) {
          const unsigned unordered = __ballot_sync(ALL_LANES, has_nan(values[k]));
          const unsigned bad = __ballot_sync(ALL_LANES, !is_finite(values[k]));
          if (lane == first + k) nans = unordered, infinities = bad & ~unordered;
        }
      }
      if (lane >= words) continue;
      const i64 word = line * line_words + start / 32 + lane;
      area.marks(scratch, g).set_word(area.first_word(of_h, 0, g) + word, nans);
      area.marks(scratch, g).set_word(area.first_word(2 + of_h, 0, g) + word, infinities);
      planes |= (nans ? 1 << of_h : 0) | (infinities ? 4 << of_h : 0);
    }
  }
  planes = __reduce_or_sync(ALL_LANES, planes);
  if (planes && lane == 0) atomicOr(area.planes_in_use(scratch), planes);
}

// From three axes on, all the outputs in a sheet of y have their windows on the same sheets, which are merged once.
template <typename C, int RANK>
__global__ void merge_sheets(HT_MARK_PARAMETERS) {
#pragma unroll 1
  for (int p = 0; p < PLANES; p++) {
    if (!(*area.planes_in_use(scratch) >> p & 1)) continue;
    const i64 words = p % 2 ? area.h_merged : area.x_merged;
    for (i64 i = thread_in_grid(); i < g.rows * words; i += threads_in_grid()) {
      i64 row = i, j[RANK];
      const i64 own = pop(row, words);
      const Plane<RANK> plane = plane_of(p, row, scratch, g, shape, area);
      i64 sheet = own;
      const i64 word = pop(sheet, plane.pitch(2) / 32);
      shape.pop_output(sheet, j, 2);
      area.merged(scratch, p, row)[own] = plane.merged_sheets(j, word);
    }
  }
}

template <typename C, int RANK>
__global__ void __launch_bounds__(MARK_THREADS, MARK_BLOCKS_PER_SM) apply_marks(HT_MARK_PARAMETERS) {
  using Sum = typename C::Sum;
  const unsigned planes = *area.planes_in_use(scratch);
  if (!planes) return;
  const SampleAxis& along = shape.axis[0];
  const i64 pieces = ceil_div(along.count, PIECE), lines = g.rows * (g.count / along.count);
  for (i64 piece = thread_in_grid() / WARP; piece < lines * pieces; piece += threads_in_grid() / WARP) {
    i64 index = piece, j[RANK];
    const i64 start = j[0] = pop(index, pieces) * PIECE, offset = shape.pop_output(index, j, 1);
    const int outputs = min(along.count - start, i64(PIECE));
    const Row<C> row(x, h, y, g, g.first_row + index);
    const auto plane = [&](int p) { return plane_of(p, index, scratch, g, shape, area); };

    // Along one axis the search for terms is quick enough by itself.
    unsigned with_nan = 0, to_search = RANK == 1 ? ~0u : 0;
    if constexpr (RANK > 1) {
#pragma unroll 1
      for (int p = 0; p < PLANES; p++) {
        if (!(planes >> p & 1)) continue;
        const Plane<RANK> own = plane(p);
        const unsigned* sheet = own.marks.bits + own.first_word;
        if constexpr (RANK > 2) {
          const i64 sheets = g.count / along.count / shape.axis[1].count;
          sheet = area.merged(scratch, p, index) + piece / pieces / shape.axis[1].count % sheets * (own.pitch(2) / 32);
        }
        (p < 2 ? with_nan : to_search) |= own.reached(sheet, j, outputs);
      }
    }
    const int lane = threadIdx.x % WARP;
    auto* const first = row.y + offset + (start + lane) * along.y_step;
    const unsigned exists = (1ull << (outputs - lane + 31) / 32) - 1;
    to_search &= exists & ~with_nan;
    for (with_nan &= exists; with_nan; with_nan &= with_nan - 1) {
      first[32 * (__ffs(with_nan) - 1) * along.y_step] = convert<typename C::Y>(not_a_number<Sum>());
    }
#pragma unroll 1
    for (; to_search; to_search &= to_search - 1) {
      const int i = __ffs(to_search) - 1;
      j[0] = start + 32 * i + lane;
      MarkedSum<Sum> sum{};
#pragma unroll 1
      for (int p = RANK == 1 ? 0 : 2; p < PLANES && !sum.is_settled(); p++) {
        if (planes >> p & 1) plane(p).add_terms(sum, row, j);
      }
      if (!is_finite(sum.value)) first[32 * i * along.y_step] = convert<typename C::Y>(sum.value);
    }
  }
}

// An output whose window meets no sample is exactly 0, where a transform leaves its rounding error.
template <typename C, int RANK>
__global__ void clear_unreached(HT_MARK_PARAMETERS) {
  for (i64 i = thread_in_grid(); i < g.rows * g.count; i += threads_in_grid()) {
    i64 index = i, j[RANK];
    const i64 offset = shape.pop_output(index, j);
    bool is_reached = true;
#pragma unroll
    for (int a = 0; a < RANK; a++) is_reached &= shape.axis[a].window(j[a], true).size() > 0;
    if (!is_reached) Row<C>(x, h, y, g, g.first_row + index).y[offset] = convert<typename C::Y>(typename C::Sum{});
  }
}

}  // namespace halotile
