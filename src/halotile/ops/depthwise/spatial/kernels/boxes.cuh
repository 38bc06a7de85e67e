// How the box kernels cut up a convolution of volumes, and what they are told of it.
//
// A *source* array is convolved into a *result*: x into y, or for a transpose, y into x with the filter reversed. A
// block keeps to one group of the result's channels, and works through *tiles* of it: some images, planes, rows and
// columns. For each tile, a *box* of either array is staged in shared memory. Whatever an array's memory order, its box
// has each channel apart and the columns adjacent, so the arithmetic is written once, and the arrays' orders may
// differ.
//
// Zero padding is never staged. A box holds only what lies inside its array, and a read outside it is sent to a few
// zeros at the start of shared memory.
//
// Planes and rows with a dilation are taken in *phases*: every period-th of them, which makes a problem with none.
#pragma once
#include "ops/common/boundary.cuh"
#include "ops/common/ptx.cuh"
#include "ops/depthwise/kernels/conv.cuh"

namespace halotile {

constexpr int PLANES = 0, ROWS = 1, COLUMNS = 2;
constexpr int BANK_BITS = 0x70;  // Of a vector's offset in shared memory.

// Along one axis of a tile, tap k of result i meets the source at (i * STRIDE + k * DILATION + OFFSET) / UPSAMPLING,
// where that is whole. For columns, OFFSET puts the source's start on a vector.
template <int TAPS_, int STRIDE_, int DILATION_, int UPSAMPLING_, int OFFSET_>
struct Axis {
  static constexpr int TAPS = TAPS_, STRIDE = STRIDE_, DILATION = DILATION_, UPSAMPLING = UPSAMPLING_, OFFSET = OFFSET_;
  static constexpr int SPAN = (TAPS - 1) * DILATION + 1;

  // The source positions that so many results look at.
  static constexpr int reach(int results, int taps = TAPS) {
    return ((results - 1) * STRIDE + (taps - 1) * DILATION + OFFSET) / UPSAMPLING + 1;
  }

  // Both give -1 where there is none.
  static constexpr int source_of(int result, int tap) {
    const int at = result * STRIDE + tap * DILATION + OFFSET;
    return at % UPSAMPLING ? -1 : at / UPSAMPLING;
  }
  static constexpr int result_of(int source, int tap) {
    const int at = source * UPSAMPLING - tap * DILATION - OFFSET;
    return at < 0 || at % STRIDE ? -1 : at / STRIDE;
  }

  // From the first tap to a source position, in the window of a result.
  static constexpr int distance(int result, int source) { return source * UPSAMPLING - result * STRIDE - OFFSET; }
  static constexpr bool is_tap(int distance) { return distance >= 0 && distance < SPAN && distance % DILATION == 0; }
};

// All that is compiled in about a tile. Its results are worked out in *items* of HEIGHT rows and WIDTH columns.
template <typename Planes_, typename Rows_, typename Columns_, Boundary BOUNDARY_, int FAN_IN_, int HEIGHT_, int WIDTH_>
struct Sweep {
  using Planes = Planes_;
  using Rows = Rows_;
  using Columns = Columns_;
  static constexpr Boundary BOUNDARY = BOUNDARY_;
  static constexpr int FAN_IN = FAN_IN_;  // The source channels that add to one of the result.
  static constexpr int HEIGHT = HEIGHT_, WIDTH = WIDTH_;
  static_assert(HEIGHT % Rows::UPSAMPLING == 0 && WIDTH % Columns::UPSAMPLING == 0, "all items meet the taps alike");
};

// An array, and its box.
struct Box {
  i64 image_bytes, channel_bytes;  // Between neighbours in the array.
  int bytes[3], extents[3];
  int at, channel_pitch, image_pitch, plane_pitch, row_pitch;  // Bytes in shared memory.
  unsigned slots;                                              // The pieces that threads move. See moving.cuh.
  Divisor slot_channels, slot_columns, slot_rows, slot_planes;
};

struct Tiles {
  int images, channels;  // Of the result.
  int tile_images, tile_channels, tile_extents[3];
  int starts[3];           // Of the source, for the result's first position.
  unsigned count, parts;   // A group of channels has `count` tiles, which `parts` blocks take in turns.
  Divisor groups;          // Of channels.
  Divisor along[3];        // Tiles in a phase.
  Divisor periods[3];      //
  Divisor fan_out;         // Result channels for each source channel.
  Divisor items_along[3];  // Of a tile.
  Divisor passes;          // Of a warp, over one channel's items.
};

// What a box holds for one tile. Position i of an axis is at `first + i * period` in the array.
struct Region {
  int image, images, channel, channels;
  int first[3], count[3];
  int skipped[3];  // Positions in the padding, before `first`, that the tile looks at.
  int unneeded;    // Columns at the start that are there only for alignment.
};

struct Tile {
  Region source, result;
};

HT_INLINE char* shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}

template <typename T>
HT_INLINE T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory() + offset);
}

// They lie before the source's box: enough for an item's source row, from any bank on.
HT_INLINE void write_zeros(const Box& from) {
  for (int at = 4 * threadIdx.x; at < from.at; at += 4 * blockDim.x) *shared_at<unsigned>(at) = 0;
}

// `shift` moves the source on by so many taps.
template <typename A, int AXIS, Boundary BOUNDARY>
HT_INLINE void locate_axis(Tile& tile, unsigned& number, const Tiles& tiles, const Box& from, const Box& to,
                           int shift) {
  const Divisor period = AXIS == COLUMNS ? Divisor{1, 0, 0} : tiles.periods[AXIS];
  const int step = period.value;
  const auto positions_in = [&](int length) -> int { return period.divide(max(length, 0) + step - 1); };

  const int phase = period.pop(number);
  const int first = phase + tiles.along[AXIS].pop(number) * tiles.tile_extents[AXIS] * step;
  const int results = min(tiles.tile_extents[AXIS], positions_in(to.extents[AXIS] - first));
  tile.result.first[AXIS] = first, tile.result.count[AXIS] = results, tile.result.skipped[AXIS] = 0;

  const int origin = first * A::STRIDE / A::UPSAMPLING + tiles.starts[AXIS] + shift * A::DILATION * step;
  const int needed = results ? A::reach(results) : 0;
  const int skipped = BOUNDARY == Boundary::ZEROS ? positions_in(-origin) : 0;
  const int start = origin + skipped * step;
  const int inside = BOUNDARY == Boundary::ZEROS ? positions_in(from.extents[AXIS] - start) : needed;
  tile.source.first[AXIS] = start, tile.source.skipped[AXIS] = skipped;
  tile.source.count[AXIS] = max(min(needed - skipped, inside), 0);
}

// The channels of a group.
template <typename S>
HT_INLINE Tile locate_group(const Tiles& tiles, int group) {
  Tile tile;
  Region &source = tile.source, &result = tile.result;
  result.channel = group * tiles.tile_channels;
  result.channels = min(tiles.tile_channels, tiles.channels - result.channel);
  source.channel = tiles.fan_out.divide(result.channel) * S::FAN_IN;
  source.channels = (tiles.fan_out.divide(result.channels - 1) + 1) * S::FAN_IN;
  return tile;
}

template <typename S>
HT_INLINE Tile locate(const Tiles& tiles, const Box& from, const Box& to, int group, unsigned number,
                      int first_plane_tap = 0, int first_row_tap = 0) {
  Tile tile = locate_group<S>(tiles, group);
  locate_axis<typename S::Columns, COLUMNS, S::BOUNDARY>(tile, number, tiles, from, to, 0);
  locate_axis<typename S::Rows, ROWS, S::BOUNDARY>(tile, number, tiles, from, to, first_row_tap);
  locate_axis<typename S::Planes, PLANES, S::BOUNDARY>(tile, number, tiles, from, to, first_plane_tap);
  Region &source = tile.source, &result = tile.result;
  source.image = result.image = number * tiles.tile_images;
  source.images = result.images = min(tiles.tile_images, tiles.images - result.image);
  source.unneeded = S::Columns::OFFSET / S::Columns::UPSAMPLING - source.skipped[COLUMNS];
  result.unneeded = 0;
  return tile;
}

}  // namespace halotile
