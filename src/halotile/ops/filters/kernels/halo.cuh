// How the tuned kernels cut up a filter, and bring its samples and taps to shared memory.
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

template <int AXES>
struct Tiles {
  Divisor along[AXES], slabs[AXES];  // How many tiles and slabs each axis has.
  int extents[3], slab_taps[3], slab_count;
  Divisor channels;
  unsigned teeth;            // Every channels-th bit.
  i64 x_column, y_column;    // Steps between neighbouring columns.
  int x_in_runs, y_in_runs;  // Whether all the columns of a run are one aligned access.
  int lead;                  // Columns that start a box only to align it.
  int pitch;                 // Runs between lines, in shared memory.
  Divisor box_runs, box_rows, tile_runs, tile_rows, lines_at_once;
  int box_lines, tile_lines;
  Divisor item_columns, item_rows;
  int items;
  int table_at;  // In shared memory: the bytes from x to each line of the box.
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
  i64 first[F::AXES];
  int outputs[TILE_AXES];  // Fewer than the tile's extents at the end of an axis.

  HT_INLINE Tile(const Filtering<F::AXES>& g, const Tiles<F::AXES>& tiles) : g(g), tiles(tiles) {
    unsigned number = blockIdx.x;
#pragma unroll
    for (int a = 0; a < F::AXES; a++) {
      first[a] = a + 1 < F::AXES ? tiles.along[a].pop(number) : number;
      if (a >= TILE_AXES) continue;
      first[a] *= tiles.extents[a];
      outputs[a] = min(g.axis[a].outputs * spacing(a) - first[a], i64(tiles.extents[a]));
    }
  }

  HT_INLINE int spacing(int axis) const { return axis == COLUMNS ? tiles.channels.value : 1; }

  HT_INLINE typename F::Y* corner(typename F::Y* y) const {
#pragma unroll
    for (int a = 0; a < F::AXES; a++) y += first[a] * (a == COLUMNS ? tiles.y_column : g.axis[a].y);
    return y;
  }

  // All of a tile has one filter.
  HT_INLINE const typename F::H* filter(const typename F::H* h) const {
    h = taps_of<F>(h, g);
#pragma unroll
    for (int a = TILE_AXES; a < F::AXES; a++) h += first[a] * g.axis[a].filter;
    return h;
  }
};

struct Item {
  int column, row, plane;  // The first two count items.

  template <int AXES>
  HT_INLINE Item(const Tiles<AXES>& tiles, unsigned number) {
    column = tiles.item_columns.pop(number), row = tiles.item_rows.pop(number), plane = number;
  }
};

template <typename F>
struct Slab {
  using X = typename F::X;
  using Sum = typename F::Sum;
  static constexpr int V = VECTOR<Sum>;

  const Tile<F>& tile;
  int first_tap[F::AXES];
  int taps[TILE_AXES];

  HT_INLINE Slab(const Tile<F>& tile, unsigned number) : tile(tile) {
#pragma unroll
    for (int a = 0; a < F::AXES; a++) {
      first_tap[a] = number ? tile.tiles.slabs[a].pop(number) : 0;
      if (a >= TILE_AXES) continue;
      first_tap[a] *= tile.tiles.slab_taps[a];
      taps[a] = min(int(tile.g.axis[a].taps) - first_tap[a], tile.tiles.slab_taps[a]);
    }
  }

  // The positions that the tile's windows touch.
  HT_INLINE int reach(int axis) const { return tile.outputs[axis] + (taps[axis] - 1) * tile.spacing(axis); }

  // Its barrier is also the one after the last slab's arithmetic. The box is whole after `wait_for_box`.
  HT_INLINE void start_box(const X* x) const {
    const Tiles<F::AXES>& tiles = tile.tiles;
#pragma unroll 1
    for (int line = threadIdx.x; line < tiles.box_lines; line += blockDim.x) table()[line] = offset_of_line(line);
    __syncthreads();
    // A thread keeps to one run, so that it finds its columns once for all lines.
    unsigned first_line = threadIdx.x;
    int run = tiles.box_runs.pop(first_line);
    if (first_line >= tiles.lines_at_once.value) return;
#pragma unroll 1
    for (; run < tiles.box_runs.value; run += blockDim.x) start_runs(x, run, first_line);
  }

  HT_INLINE void wait_for_box() const {
    wait_for_copies();
    __syncthreads();
  }

  // Calls see(tap) for those that this thread stages.
  template <typename See>
  HT_INLINE void stage_taps(const typename F::H* h, const TapRoom& room, See see) const {
    if (threadIdx.x >= room.count) return;
#pragma unroll
    for (int a = 0; a < F::AXES; a++) h += first_tap[a] * tile.g.axis[a].h;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < room.count; i += blockDim.x) {
      unsigned plane = i;
      const int place = room.pitch.pop(plane) - room.lead, row = room.rows.pop(plane);
      unsigned column = max(place, 0);
      const bool is_gap = room.spacing.pop(column) || place < 0;
      typename F::Tap tap{};
      if (!is_gap && column < taps[COLUMNS] && row < taps[ROWS] && plane < taps[PLANES]) {
        const FilterAxis* axis = tile.g.axis;
        tap = read_tap<F>(h + column * axis[COLUMNS].h + row * axis[ROWS].h + plane * axis[PLANES].h, tile.g);
        see(tap);
      }
      in_shared<typename F::Tap>(room.at)[i] = tap;
    }
  }

 private:
  HT_INLINE i64* table() const { return in_shared<i64>(tile.tiles.table_at); }

  HT_INLINE i64 offset_of_line(unsigned plane) const {
    const int row = tile.tiles.box_rows.pop(plane);
    if (row >= reach(ROWS) || plane >= reach(PLANES)) return NOWHERE;
    i64 offset = 0;
#pragma unroll
    for (int a = ROWS; a < F::AXES; a++) {
      const i64 at = tile.g.axis[a].position(tile.first[a], first_tap[a] + (a == ROWS ? row : a == PLANES ? plane : 0));
      if (at < 0) return NOWHERE;
      offset += at * tile.g.axis[a].x;
    }
    return offset * i64(sizeof(X));
  }

  // The column of x that one of the box's stands on. It may be in the padding.
  HT_INLINE i64 column_of(int place) const {
    const int channels = tile.spacing(COLUMNS);
    return tile.first[COLUMNS] + (first_tap[COLUMNS] - tile.g.axis[COLUMNS].left) * channels + place - tile.tiles.lead;
  }

  HT_INLINE i64 offset_of_column(int place) const {
    const FilterAxis& axis = tile.g.axis[COLUMNS];
    const int channels = tile.spacing(COLUMNS);
    if (unsigned(place - tile.tiles.lead) >= reach(COLUMNS)) return NOWHERE;
    i64 column = column_of(place);
    if (column < 0 || column >= axis.length * channels) {
      unsigned beyond = column < 0 ? channels - 1 - column : column - axis.length * channels;
      const int rest = tile.tiles.channels.pop(beyond);
      const i64 at = column < 0 ? -i64(beyond) : axis.length + beyond;
      const i64 repeated = extended_position(at, axis.length, Boundary(axis.boundary));
      if (repeated < 0) return NOWHERE;
      column = repeated * channels + (column < 0 ? channels - 1 - rest : rest);
    }
    return column * tile.tiles.x_column;
  }

  HT_INLINE void start_runs(const X* x, int run, int first_line) const {
    const Tiles<F::AXES>& tiles = tile.tiles;
    const i64 column = column_of(run * V), columns = tile.g.axis[COLUMNS].length * tile.spacing(COLUMNS);
    const bool is_needed = run * V < tiles.lead + reach(COLUMNS);
    if (tiles.x_in_runs && (!is_needed || (column >= 0 && column + V <= columns))) {
      const i64 offsets[1] = {is_needed ? column : NOWHERE};
      start_lines<V>(x, offsets, run * V, 0, first_line);
    } else {
      // If all threads move single samples, neighbours take neighbouring ones.
      const int first = tiles.x_in_runs ? run * V : run, apart = tiles.x_in_runs ? 1 : tiles.box_runs.value;
      i64 offsets[V];
#pragma unroll
      for (int i = 0; i < V; i++) offsets[i] = offset_of_column(first + i * apart);
      start_lines<1>(x, offsets, first, apart, first_line);
    }
  }

  // Moves PIECES pieces of N columns, `apart` from each other in the box, on each of this thread's lines.
  template <int N, int PIECES>
  HT_INLINE void start_lines(const X* x, const i64 (&offsets)[PIECES], int place, int apart, int first_line) const {
    const Tiles<F::AXES>& tiles = tile.tiles;
    Pieces<X, Sum, N, PIECES> pieces(fill_of<F>(tile.g), apart);
#pragma unroll
    for (int i = 0; i < PIECES; i++) pieces.set_source(i, x, offsets[i]);
    const int together = tiles.lines_at_once.value;
    const int lines = tiles.lines_at_once.divide(tiles.box_lines - first_line + together - 1);
    Sum* target = in_shared<Sum>(0) + first_line * tiles.pitch * V + place;
    pieces.move(table() + first_line, together, target, together * tiles.pitch * V, lines);
  }
};

}  // namespace halotile
