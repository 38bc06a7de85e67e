// Where a launch's rows have NaNs and infinities, and which windows hold them. nonfinite.cuh has the kernels.
//
// There are four bitmaps, or planes: the NaNs of x and of h, then their infinities. A plane has a bit for each element,
// with each line along axis 0 filled up to whole words. A warp takes a piece of a line at a time.
#pragma once
#include "ops/signal/kernels/marks.cuh"
#include "ops/signal/kernels/shape.cuh"

namespace halotile {

constexpr int PLANES = 4, PIECE = 32 * WARP;
constexpr int AT_ONCE = 8;  // The loads that a thread has in flight.

struct MarkArea {
  i64 at;                // The offset in the scratch memory of the flag, the planes in use, and the marks.
  i64 x_words, h_words;  // Of a plane, for one row or filter.
  i64 filters;
  i64 merged_at, x_merged, h_merged;  // For merge_sheets: its offset, and the words of a plane for one row.

  HT_INLINE unsigned* any_mark(char* scratch) const { return reinterpret_cast<unsigned*>(scratch + at); }
  HT_INLINE unsigned* planes_in_use(char* scratch) const { return any_mark(scratch) + 1; }
  HT_INLINE i64 words_of_a_kind(const Lags& g) const { return g.rows * x_words + filters * h_words; }
  HT_INLINE Marks marks(char* scratch, const Lags& g) const { return {any_mark(scratch) + 2, 2 * words_of_a_kind(g)}; }

  HT_INLINE unsigned* merged(char* scratch, int plane, i64 row) const {
    return reinterpret_cast<unsigned*>(scratch + merged_at) + (2 * row + plane / 2) * (x_merged + h_merged) +
           plane % 2 * x_merged;
  }

  // `owner` is the row or the filter.
  HT_INLINE i64 first_word(int plane, i64 owner, const Lags& g) const {
    return plane / 2 * words_of_a_kind(g) + (plane % 2 ? g.rows * x_words + owner * h_words : owner * x_words);
  }
};

// One row's part of a plane. A sheet is its lines along axis 1.
template <int RANK>
struct Plane {
  const Shape<RANK>& shape;
  Marks marks;
  i64 first_word;
  bool of_h;

  // The bits from one element to the next along an axis.
  HT_INLINE i64 pitch(int a) const {
    i64 bits = a ? round_up(shape.axis[0].extent(of_h), 32) : 1;
    for (int faster = 1; faster < a; faster++) bits *= shape.axis[faster].extent(of_h);
    return bits;
  }

  // Bit i says whether the window of output j[0] + 32 i + lane holds a mark. The outputs of a piece have their windows
  // on the same lines, so the warp first merges those lines, 32 words at a time.
  HT_INLINE unsigned reached(const unsigned* sheet, const i64 (&j)[RANK], int outputs) const {
    const SampleAxis& along = shape.axis[0];
    const Span head = along.window(j[0], of_h), tail = along.window(j[0] + outputs - 1, of_h);
    const i64 lag = along.first + j[0], end = max(head.to, tail.to);
    const int lane = threadIdx.x % WARP, direction = of_h ? -1 : 1;
    unsigned found = 0;
    for (i64 start = min(head.from, tail.from) / 32 * 32; start < end; start += PIECE) {
      const unsigned merged = start + 32 * lane < end ? merged_along(1, sheet + start / 32 + lane, j[1]) : 0;
      if (!__any_sync(ALL_LANES, merged)) continue;
      const int own = __popc(merged);
      int before = own;
#pragma unroll
      for (int distance = 1; distance < WARP; distance *= 2) {
        if (const int other = __shfl_up_sync(ALL_LANES, before, distance); lane >= distance) before += other;
      }
      before -= own;
      const auto marks_before = [&](int bit) {
        bit = min(max(bit, 0), PIECE);
        const int word = min(bit / 32, WARP - 1);
        const unsigned below = (1ull << (bit - 32 * word)) - 1;
        return __shfl_sync(ALL_LANES, before, word) + __popc(__shfl_sync(ALL_LANES, merged, word) & below);
      };
      const int from = clamp_to(direction * lag - start, -2 * PIECE, 2 * PIECE);
      const int to = clamp_to(direction * lag + along.extent(!of_h) - start, -2 * PIECE, 2 * PIECE);
#pragma unroll 1
      for (int i = 0; 32 * i < outputs; i++) {
        if (from + direction * 32 * i - 32 >= PIECE || to + direction * 32 * i + 32 <= 0) continue;
        const int moved = direction * (32 * i + lane);
        found |= unsigned(marks_before(to + moved) > marks_before(from + moved)) << i;
      }
    }
    return found;
  }

  // Adds the terms of output j that hold a marked value. It goes from mark to mark, and jumps where one is outside.
  template <typename C>
  HT_INLINE void add_terms(MarkedSum<typename C::Sum>& sum, const Row<C>& row, const i64 (&j)[RANK]) const {
    Span window[RANK];
    i64 at = 32 * first_word, end = at + 1;
#pragma unroll
    for (int a = 0; a < RANK; a++) {
      window[a] = shape.axis[a].window(j[a], of_h);
      if (!window[a].size()) return;
      at += window[a].from * pitch(a), end += (window[a].to - 1) * pitch(a);
    }
    while (!sum.is_settled() && (at = marks.next(at, end)) < end) {
      i64 rest = at - 32 * first_word, x_offset = 0, h_offset = 0, jump = 0;
#pragma unroll
      for (int a = RANK - 1; a >= 0 && !jump; a--) {
        i64 n = rest;
        rest = pop(n, pitch(a));
        if (n < window[a].from) jump = (window[a].from - n) * pitch(a) - rest;
        if (n >= window[a].to) jump = pitch(a + 1) + (window[a].from - n) * pitch(a) - rest;
        const i64 lag = shape.axis[a].first + j[a], tap = of_h ? n : n - lag;
        x_offset += (lag + tap) * shape.axis[a].x_step, h_offset += tap * shape.axis[a].h_step;
      }
      if (!jump) sum.add(row.x.read(x_offset) * row.h.read(h_offset));
      at += max(jump, 1ll);
    }
  }

  // One word of the union of the sheets in the windows of the outputs at j[2], j[3] and so on.
  HT_INLINE unsigned merged_sheets(const i64 (&j)[RANK], i64 word) const {
    i64 stacks = 1;
#pragma unroll
    for (int a = 3; a < RANK; a++) stacks *= shape.axis[a].window(j[a], of_h).size();
    unsigned merged = 0;
    for (i64 stack = 0; stack < stacks; stack++) {
      const unsigned* first = marks.bits + first_word + word;
      i64 rest = stack;
#pragma unroll
      for (int a = 3; a < RANK; a++) {
        const Span window = shape.axis[a].window(j[a], of_h);
        first += (window.from + pop(rest, window.size())) * (pitch(a) / 32);
      }
      merged |= merged_along(2, first, j[2]);
    }
    return merged;
  }

 private:
  HT_INLINE unsigned merged_along(int a, const unsigned* word, i64 j) const {
    const Span window = shape.axis[a].window(j, of_h);
    const i64 step = pitch(a) / 32;
    word += window.from * step;
    unsigned merged = 0;
#pragma unroll AT_ONCE
    for (i64 n = 0; n < window.size(); n++, word += step) merged |= *word;
    return merged;
  }
};

template <int RANK>
HT_INLINE Plane<RANK> plane_of(int plane, i64 row, char* scratch, const Lags& g, const Shape<RANK>& shape,
                               const MarkArea& area) {
  return {shape, area.marks(scratch, g), area.first_word(plane, plane % 2 ? filter_of(row, g) : row, g),
          plane % 2 == 1};
}

}  // namespace halotile
