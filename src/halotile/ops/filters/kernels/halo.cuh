// How the tuned kernels cut up a filter.
//
// A block takes one *tile* of y: some columns, rows and planes, which are the first three axes, at one place along any
// others. It stages the *box* of x that the tile's windows touch. The box has the type of the sums, and holds the
// padding too, so the arithmetic knows nothing of types, steps or boundaries. A *line* is one row of one plane, and a
// *run* is 16 bytes of a line.
//
// If the box would be too large, the taps come in *slabs*, each with a box of its own.
//
// Where a few channels are interleaved, as in a colour image, each is a column, and taps lie that many columns apart.
#pragma once
#include "ops/filters/kernels/pieces.cuh"

namespace halotile {

constexpr int COLUMNS = 0, ROWS = 1, PLANES = 2, TILE_AXES = 3;

// An *item* is the outputs of one thread.
constexpr int WIDE_RUNS = 5;  // Of a wide item. With an odd number, neighbours read different banks.
constexpr int TALL_ROWS = 8;  // Of a tall item, which is one run wide.

// A slab's taps in shared memory, as planes of rows. In a row they start at `lead`, and are `spacing` apart.
struct TapRoom {
  int at, count, lead;
  Divisor pitch, rows, spacing;
};

// The lines of a box or a tile. A block takes `at_once` of them together, and a thread keeps to one of their runs.
struct Area {
  Divisor runs, rows;
  int lines, at_once;
  int in_runs;  // Whether a run's columns are one aligned access in the array.
};

// Every position along an axis fits 32 bits.
template <int AXES>
struct Tiles {
  Divisor along[AXES], slabs[AXES];  // How many tiles and slabs each axis has.
  int extents[3], slab_taps[3], slab_count;
  Divisor channels;
  i64 x_channel, y_column;  // Steps between neighbours. Only in y must the channels be evenly interleaved.
  unsigned teeth;           // Every channels-th bit.
  int lead;                 // Columns that start a box only to align it.
  Area box, tile;
  int pitch;     // Runs between lines, in shared memory. Sums on their way out take the box's place.
  int table_at;  // There too: the starts of an area's lines in its array.
  Divisor item_columns, item_rows;
  int items;
  int rows_first;         // Whether neighbouring blocks go down the rows, so that their halos meet in L2.
  unsigned blocks_ahead;  // See prefetch_later_tile. 0 for none.
  Divisor cache_lines;    // In one of a tile's rows.
  TapRoom room;
  int may_mend;  // See mending.cuh.
};

#define HT_TILE_PARAMETERS HT_FILTER_PARAMETERS, const __grid_constant__ Tiles<F::AXES> tiles

template <typename T>
HT_INLINE T* in_shared(int offset) {
  extern __shared__ __align__(16) char halo_memory[];
  return reinterpret_cast<T*>(halo_memory + offset);
}

template <typename F>
struct Tile {
  const Filtering<F::AXES>& g;
  const Tiles<F::AXES>& tiles;
  int first[F::AXES];
  int outputs[TILE_AXES];  // Fewer than the tile's extents at the end of an axis.

  HT_INLINE Tile(const Filtering<F::AXES>& g, const Tiles<F::AXES>& tiles, unsigned number = blockIdx.x)
      : g(g), tiles(tiles) {
    const int fastest = tiles.along[0].pop(number), next = tiles.along[1].pop(number);
    first[COLUMNS] = tiles.rows_first ? next : fastest, first[ROWS] = tiles.rows_first ? fastest : next;
#pragma unroll
    for (int a = PLANES; a < F::AXES; a++) first[a] = a + 1 < F::AXES ? tiles.along[a].pop(number) : number;
#pragma unroll
    for (int a = 0; a < TILE_AXES; a++) {
      first[a] *= tiles.extents[a];
      outputs[a] = min(int(g.axis[a].outputs) * spacing(a) - first[a], tiles.extents[a]);
    }
  }

  HT_INLINE int spacing(int axis) const { return axis == COLUMNS ? tiles.channels.value : 1; }

  // From y to one of the tile's outputs.
  HT_INLINE i64 offset(unsigned column, unsigned row, unsigned plane) const {
    i64 offset = (first[COLUMNS] + column) * tiles.y_column;
#pragma unroll
    for (int a = ROWS; a < F::AXES; a++)
      offset += (first[a] + (a == ROWS ? row : a == PLANES ? plane : 0)) * g.axis[a].y;
    return offset;
  }

  // All of a tile has one filter.
  HT_INLINE const typename F::H* filter(const typename F::H* h) const {
    h = taps_of<F>(h, g);
#pragma unroll
    for (int a = TILE_AXES; a < F::AXES; a++) h += unsigned(first[a]) * g.axis[a].filter;
    return h;
  }

  // For the whole block, before a barrier.
  template <typename StartOf>
  HT_INLINE void write_table(const Area& area, StartOf start_of) const {
#pragma unroll 1
    for (unsigned line = threadIdx.x; line <= area.lines; line += blockDim.x) {
      unsigned plane = line;
      const unsigned row = area.rows.pop(plane);
      in_shared<i64>(tiles.table_at)[line] = start_of(row, plane);
    }
  }

  HT_INLINE ListedLines listed(const Area& area) const {
    return {in_shared<i64>(tiles.table_at), area.lines, tiles.pitch * 16};
  }

  // Calls move(pieces, first_line) with this thread's share of an area's columns [low, high). If the array is in runs,
  // so must those be. element(column) is the array's, and `start` is that of column 0 where the array is in runs.
  template <typename T, typename Element, typename Move>
  HT_INLINE void share_out(const Area& area, const T* start, Element element, int low, int high, Move move) const {
    using Sum = typename F::Sum;
    constexpr int V = VECTOR<Sum>;
    const int runs = area.runs.value;
    unsigned first_line = threadIdx.x;
    int run = area.runs.pop(first_line);
    if (first_line >= area.at_once) return;
#pragma unroll 1
    for (; run < runs; run += blockDim.x) {
      if (area.in_runs) {
        Pieces<T, Sum, V, 1> pieces;
        pieces.set(0, true, start + run * V, in_shared<Sum>(0) + run * V);
        if (run * V >= low && run * V < high) move(pieces, first_line);
      } else {  // Neighbouring threads take neighbouring columns.
        Pieces<T, Sum, 1, V> pieces;
#pragma unroll
        for (int i = 0; i < V; i++) {
          const int column = run + i * runs;
          pieces.set(i, column >= low && column < high, element(column), in_shared<Sum>(0) + column);
        }
        move(pieces, first_line);
      }
    }
  }
};

struct Item {
  int column, row, plane;  // The first two count items.

  template <int AXES>
  HT_INLINE Item(const Tiles<AXES>& tiles, unsigned number) {
    column = tiles.item_columns.pop(number), row = tiles.item_rows.pop(number), plane = number;
  }
};

}  // namespace halotile
