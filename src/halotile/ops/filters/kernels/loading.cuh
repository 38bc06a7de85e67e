// Brings a slab's box and taps to shared memory.
#pragma once
#include "ops/filters/kernels/halo.cuh"

namespace halotile {

// A block that waits for device memory holds its registers and shared memory idle. So one warp of an earlier block asks
// L2 for the samples under its tile.
template <typename F>
HT_INLINE void prefetch_later_tile(const typename F::X* x, const Filtering<F::AXES>& g, const Tiles<F::AXES>& tiles) {
  constexpr int CACHE_LINE = 128 / sizeof(*x);
  const unsigned number = blockIdx.x + tiles.blocks_ahead;
  if (threadIdx.x < blockDim.x - WARP || !tiles.blocks_ahead || number >= gridDim.x) return;
  const Tile<F> tile(g, tiles, number);
  int left[TILE_AXES];
#pragma unroll
  for (int a = 0; a < F::AXES; a++) {
    const int length = int(g.axis[a].length) * tile.spacing(a);
    if (tile.first[a] >= length) return;
    if (a < TILE_AXES) left[a] = length - tile.first[a];
    x += unsigned(tile.first[a]) * (a == COLUMNS ? 1 : g.axis[a].x);
  }
#pragma unroll 1
  for (unsigned n = threadIdx.x % WARP; n < tiles.tile.lines * tiles.cache_lines.value; n += WARP) {
    unsigned plane = n;
    const unsigned column = tiles.cache_lines.pop(plane) * CACHE_LINE, row = tiles.tile.rows.pop(plane);
    if (column < left[COLUMNS] && row < left[ROWS] && plane < left[PLANES]) {
      prefetch_line(x + column + row * g.axis[ROWS].x + plane * g.axis[PLANES].x);
    }
  }
}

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

  // The tile's windows touch `reach` positions from `origin` on.
  HT_INLINE int origin(int axis) const {
    return tile.first[axis] + (first_tap[axis] - int(tile.g.axis[axis].left)) * tile.spacing(axis);
  }
  HT_INLINE int reach(int axis) const {
    return axis < TILE_AXES ? tile.outputs[axis] + (taps[axis] - 1) * tile.spacing(axis) : 1;
  }

  // For the whole block. The first slab of a tile also prefetches; a later one waits until the last has been used.
  template <typename See>
  HT_INLINE void load(const X* x, const typename F::H* h, bool is_first, See see) const {
    if (!is_first) __syncthreads();
    start_box(x);
    if (is_first) prefetch_later_tile<F>(x, tile.g, tile.tiles);
    stage_taps(tile.filter(h), tile.tiles.room, see);
    wait_for_box();
  }

  // The box is whole after `wait_for_box`.
  HT_INLINE void start_box(const X* x) const {
    const Area& box = tile.tiles.box;
    bool is_even = box.lines == box.rows.value;
#pragma unroll
    for (int a = ROWS; a < F::AXES; a++) is_even &= is_full_of_samples(a);
    if (!is_even || !is_full_of_samples(COLUMNS)) {
      fill_box();
      if (!is_even) tile.write_table(box, [&](int row, int plane) { return start_of_line(row, plane); });
      __syncthreads();
    }
    if (!is_even) return start_lines(x, tile.listed(box));

    i64 start = 0;
#pragma unroll
    for (int a = ROWS; a < F::AXES; a++) start += unsigned(origin(a)) * tile.g.axis[a].x;
    constexpr i64 SIZE = sizeof(X);
    start_lines(x, EvenLines{start * SIZE, tile.g.axis[ROWS].x * SIZE, reach(ROWS), tile.tiles.pitch * 16});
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
  HT_INLINE int length(int axis) const { return int(tile.g.axis[axis].length) * tile.spacing(axis); }

  HT_INLINE bool is_full_of_samples(int axis) const {
    const bool is_ragged = axis < TILE_AXES && tile.outputs[axis] < tile.tiles.extents[axis];
    return !is_ragged && origin(axis) >= 0 && origin(axis) + reach(axis) <= length(axis);
  }

  template <typename Lines>
  HT_INLINE void start_lines(const X* x, const Lines& lines) const {
    // These count the box's columns. What lies inside x needs no thought about the boundary.
    const Area& box = tile.tiles.box;
    const int lead = tile.tiles.lead, first = origin(COLUMNS) - lead, end = lead + reach(COLUMNS);
    const int low = min(max(-first, 0), end), inside = min(max(length(COLUMNS) - first, low), end + V - 1);
    const int high = box.in_runs ? max(inside / V * V, low) : min(inside, end);
    const auto load = [&](const auto& pieces, int first_line) { pieces.load(lines, first_line, box.at_once); };
    tile.share_out(box, x + first, [&](int column) { return sample_at(x, first + column); }, low, high, load);
    if (low == 0 && high >= end) return;

    const Boundary boundary = Boundary(tile.g.axis[COLUMNS].boundary);
    const bool repeats = boundary != Boundary::ZEROS && boundary != Boundary::CONSTANT;
    const int before = repeats ? max(low - lead, 0) : 0, right = max(high, lead);
    const int count = before + max((repeats ? end : min(inside, end)) - right, 0);
    if (count) start_edges(x, lines, count, [&](int n) { return n < before ? lead + n : right + n - before; });
  }

  HT_INLINE void fill_box() const {
    Run<Sum> fill;
#pragma unroll
    for (int i = 0; i < V; i++) fill.at[i] = fill_of<F>(tile.g);
    const int runs = tile.tiles.box.lines * tile.tiles.pitch;
#pragma unroll 1
    for (int run = threadIdx.x; run < runs; run += blockDim.x) in_shared<Run<Sum>>(0)[run] = fill;
  }

  HT_INLINE i64 start_of_line(int row, int plane) const {
    bool exists = row < reach(ROWS) && plane < reach(PLANES);
    i64 offset = 0;
#pragma unroll
    for (int a = ROWS; a < F::AXES; a++) {
      const int wanted = origin(a) + (a == ROWS ? row : a == PLANES ? plane : 0);
      const int at = exists ? extended_position(wanted, length(a), Boundary(tile.g.axis[a].boundary)) : 0;
      exists &= at >= 0, offset += unsigned(at) * tile.g.axis[a].x;
    }
    return exists ? offset * i64(sizeof(X)) : NOWHERE;
  }

  HT_INLINE const X* sample_at(const X* x, unsigned column) const {
    const unsigned channel = tile.tiles.channels.pop(column);
    return x + column * tile.g.axis[COLUMNS].x + channel * tile.tiles.x_channel;
  }

  // The column of x whose sample lies at a column that may be in the padding.
  HT_INLINE int repeated_column(int column) const {
    const Divisor& channels = tile.tiles.channels;
    unsigned pixels = column < 0 ? -1 - column : column;
    const int rest = channels.pop(pixels), channel = column < 0 ? channels.value - 1 - rest : rest;
    const FilterAxis& axis = tile.g.axis[COLUMNS];
    const int pixel = column < 0 ? -1 - int(pixels) : int(pixels);
    return extended_position(pixel, int(axis.length), Boundary(axis.boundary)) * channels.value + channel;
  }

  // Columns in the padding, or in a run that x only starts, go one by one. All threads share them.
  template <typename Lines, typename PlaceOf>
  HT_INLINE void start_edges(const X* x, const Lines& lines, unsigned count, PlaceOf place_of) const {
    const unsigned across = min(count, blockDim.x), at_once = blockDim.x / across, first_line = threadIdx.x / across;
    if (first_line >= at_once) return;
#pragma unroll 1
    for (int n = threadIdx.x - first_line * across; n < count; n += across) {
      const int place = place_of(n), column = repeated_column(origin(COLUMNS) - tile.tiles.lead + place);
      Pieces<X, Sum, 1, 1> pieces;
      pieces.set(0, true, sample_at(x, column), in_shared<Sum>(0) + place);
      pieces.load(lines, first_line, at_once);
    }
  }
};

}  // namespace halotile
