// An item of a tile, and where its results and their sources lie in shared memory.
#pragma once
#include "ops/depthwise/spatial/kernels/boxes.cuh"

namespace halotile {

// Some rows of one plane of a box, counted from a corner that may lie in the padding.
template <typename T>
struct View {
  int at, pitch;
  int row, column;  // The corner's.
  unsigned rows, columns;

  // Outside the box, only the bits of the offset that name its bank are kept. That leads to zeros, and adds no
  // conflict.
  HT_INLINE const T* vector(int down, int vectors_on) const {
    const int row_mask = unsigned(row + down) < rows ? -1 : BANK_BITS;
    const int column_mask = unsigned(column + vectors_on * VECTOR<T>) < columns ? -1 : BANK_BITS;
    int offset;  // In C++, the masks would become tests again, one for each vector.
    asm("lop3.b32 %0, %1, %2, %3, 0x80;" : "=r"(offset) : "r"(at + down * pitch), "r"(row_mask), "r"(column_mask));
    return shared_at<T>(offset) + vectors_on * VECTOR<T>;
  }

  HT_INLINE View moved(int down, int vectors_on = 0) const {
    return {at + down * pitch + 16 * vectors_on, pitch, row + down, column + vectors_on * VECTOR<T>, rows, columns};
  }
};

template <typename T, typename S>
struct Item {
  using Planes = typename S::Planes;
  using Rows = typename S::Rows;
  using Columns = typename S::Columns;
  static_assert(S::WIDTH * Columns::STRIDE / Columns::UPSAMPLING % VECTOR<T> == 0, "its source starts on a vector");

  const Tile& tile;
  int image, plane, row, column;  // Of its first result, within the tile.
  bool is_real;                   // Whether that lies in the array.

  HT_INLINE Item(const Tiles& tiles, const Tile& tile, unsigned number) : tile(tile) {
    column = tiles.items_along[COLUMNS].pop(number) * S::WIDTH;
    row = tiles.items_along[ROWS].pop(number) * S::HEIGHT;
    plane = S::IS_FLAT ? 0 : tiles.items_along[PLANES].pop(number);
    image = number;
    const Region& own = tile.result;
    is_real = image < own.images && plane < own.count[PLANES] && row < own.count[ROWS] && column < own.count[COLUMNS];
  }

  HT_INLINE View<T> results(const Box& to, int channel) const {
    return view(to, tile.result, channel, plane, row, column, is_real);
  }

  // In the plane that one tap meets.
  HT_INLINE View<T> sources(const Box& from, int channel, int plane_tap) const {
    const Region& own = tile.source;
    const int met = Planes::source_of(plane, plane_tap) - own.skipped[PLANES];
    return view(from, own, channel, met, row / Rows::UPSAMPLING * Rows::STRIDE - own.skipped[ROWS],
                column / Columns::UPSAMPLING * Columns::STRIDE - own.skipped[COLUMNS],
                is_real && unsigned(met) < own.count[PLANES]);
  }

 private:
  HT_INLINE View<T> view(const Box& box, const Region& own, int channel, int z, int y, int x, bool exists) const {
    const int at = box.channel_at(channel) + image * box.image_pitch + z * box.plane_pitch + y * box.row_pitch +
                   x * int(sizeof(T));
    return {at, box.row_pitch, y, x, exists ? unsigned(own.count[ROWS]) : 0, unsigned(own.count[COLUMNS])};
  }
};

}  // namespace halotile
