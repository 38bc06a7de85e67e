// Which source meets which result under which tap, for an item. A convolution and its filter gradient share these
// walks.
//
// Both go down the item's source a row at a time, and use each row for every result that it reaches.
#pragma once
#include "ops/depthwise/spatial/kernels/items.cuh"

namespace halotile {

// Calls visit(result row, tap row) for each pair that a source row joins.
template <typename S, int TAP_ROWS, typename Visit>
HT_INLINE void for_each_use(int source_row, Visit visit) {
#pragma unroll
  for (int tap_row = 0; tap_row < TAP_ROWS; tap_row++) {
    const int row = S::Rows::result_of(source_row, tap_row);
    if (row >= 0 && row < S::HEIGHT) visit(row, tap_row);
  }
}

template <typename S, int TAP_ROWS>
HT_INLINE bool is_used(int source_row) {
  bool found = false;
  for_each_use<S, TAP_ROWS>(source_row, [&](int, int) { found = true; });
  return found;
}

// For a thread that has an item to itself: calls visit(row, column, tap row, tap column, sample).
template <typename T, typename S, int TAP_ROWS, typename Visit>
HT_INLINE void for_each_product(const View<T>& source, Visit visit) {
  using Columns = typename S::Columns;
  constexpr int V = VECTOR<T>, VECTORS = ceil_div(Columns::reach(S::WIDTH), V);
#pragma unroll
  for (int source_row = 0; source_row < S::Rows::reach(S::HEIGHT, TAP_ROWS); source_row++) {
    Vector<T> samples[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; i++) samples[i] = Vector<T>::load(source.vector(source_row, i));
    for_each_use<S, TAP_ROWS>(source_row, [&](int row, int tap_row) {
#pragma unroll
      for (int tap = 0; tap < Columns::TAPS; tap++) {
#pragma unroll
        for (int column = 0; column < S::WIDTH; column++) {
          const int at = Columns::source_of(column, tap);
          if (at >= 0) visit(row, column, tap_row, tap, samples[at / V][at % V]);
        }
      }
    });
  }
}

// For tensor cores, where a warp takes 16 items at once. One source row of each makes a matrix of 16 lines, which is
// cut into *blocks* of 8 columns. Lanes i and i + 16 hold the view of item i.
//
// The source starts on a vector, so a short filter uses only the end of the first block and the start of the last.
// Those two are then *folded* into one.
template <typename T, typename S>
struct Blocks {
  using Columns = typename S::Columns;
  static constexpr int ITEMS = 16;
  static constexpr int REACH = Columns::reach(S::WIDTH), READ = ceil_div(REACH, 8);
  static constexpr int TAIL = round_up(REACH - 8 * (READ - 1), 2);
  static constexpr bool FOLDS = READ > 1 && READ % 2 && TAIL <= Columns::OFFSET / Columns::UPSAMPLING;
  static constexpr int COUNT = READ - FOLDS, PAIRS = ceil_div(COUNT, 2);

  unsigned words[2 * ceil_div(READ, 2)][2] = {};

  // The source column in place k of a block, and the way back.
  static constexpr int column_in(int block, int k) { return (FOLDS && block == 0 && k < TAIL ? COUNT : block) * 8 + k; }
  static constexpr int place_of(int column) { return FOLDS && column >= 8 * COUNT ? column - 8 * COUNT : column; }

  // Bit b of word j says whether a tap joins block b with results 8 j to 8 j + 7.
  struct Joins {
    unsigned long long of_strip[S::WIDTH / 8] = {};
    constexpr Joins() {
      for (int column = 0; column < S::WIDTH; column++)
        for (int tap = 0; tap < Columns::TAPS; tap++)
          if (Columns::source_of(column, tap) >= 0)
            of_strip[column / 8] |= 1ull << place_of(Columns::source_of(column, tap)) / 8;
    }
  };
  static_assert(COUNT < 64, "a bit for each block");

  static HT_INLINE bool joins(int block, int strip) {
    constexpr Joins JOINS;
    return JOINS.of_strip[strip] >> block & 1;
  }

  static HT_INLINE bool is_pair_used(int pair) {
    bool found = false;
#pragma unroll
    for (int strip = 0; strip < S::WIDTH / 8; strip++) found |= joins(2 * pair, strip) || joins(2 * pair + 1, strip);
    return found;
  }

  // The upper lanes' view starts one block on.
  template <bool TRANSPOSED>
  HT_INLINE void load(const View<T>& source, int row) {
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int block = 0; block + 1 < READ; block += 2)
      if (is_pair_used(block / 2)) load_matrices<4, TRANSPOSED>(words[block], source.vector(row, block));
    if constexpr (READ % 2) load_matrices<2, TRANSPOSED>(words[READ - 1], source.vector(row, READ - 1));
    if constexpr (FOLDS) {
      const bool is_tail = (TRANSPOSED ? lane / 4 : 2 * (lane % 4)) < TAIL;
#pragma unroll
      for (int i = 0; i < 2; i++) words[0][i] = is_tail ? words[COUNT][i] : words[0][i];
    }
  }
};

// Calls visit(row, tap row, blocks).
template <typename T, typename S, int TAP_ROWS, bool TRANSPOSED, typename Visit>
HT_INLINE void for_each_matrix(const View<T>& source, Visit visit) {
  const View<T> own = source.moved(0, threadIdx.x % WARP / Blocks<T, S>::ITEMS);
#pragma unroll
  for (int source_row = 0; source_row < S::Rows::reach(S::HEIGHT, TAP_ROWS); source_row++) {
    if (!is_used<S, TAP_ROWS>(source_row)) continue;
    Blocks<T, S> blocks;
    blocks.template load<TRANSPOSED>(own, source_row);
    for_each_use<S, TAP_ROWS>(source_row, [&](int row, int tap_row) { visit(row, tap_row, blocks); });
  }
}

}  // namespace halotile
