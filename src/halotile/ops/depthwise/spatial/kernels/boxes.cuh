// How the box kernels cut up a convolution of volumes, and what they are told of it.
//
// A block keeps to one group of the result's channels, and works through *tiles* of it: some images, planes, rows and
// columns. For each tile, a *box* of either array is staged in shared memory. Whatever an array's memory order, its box
// has each channel apart and the columns adjacent, so the arithmetic is written once, and the arrays' orders may
// differ.
//
// Zero padding is never staged. A box holds only what lies inside its array, and a read outside it is sent to a few
// zeros at the start of shared memory.
//
// Planes and rows are taken in phases. Columns are not, since they are moved in vectors.
#pragma once
#include "ops/depthwise/spatial/kernels/sweep.cuh"

namespace halotile {

constexpr int BANK_BITS = 0x70;  // Of a vector's offset in shared memory.

// For the numbers within a tile, which are below 2^15. It takes half the instructions of a Divisor.
struct SmallDivisor {
  unsigned value, magic;

  HT_INLINE unsigned pop(unsigned& index) const {
    const unsigned quotient = __umulhi(2 * index, magic), remainder = index - quotient * value;
    index = quotient;
    return remainder;
  }
};

// An array, and its box.
struct Box {
  i64 image_bytes, channel_bytes;  // Between neighbours in the array.
  int bytes[3], extents[3];
  int phase_bytes[3];                                          // Between neighbours in a phase.
  int at, channel_pitch, image_pitch, plane_pitch, row_pitch;  // Bytes in shared memory.
  unsigned slots;                                              // The pieces that threads move. See moving.cuh.
  SmallDivisor slot_channels, slot_columns, slot_rows, slot_planes;
  int skew;  // Bytes after every eighth channel, which put the lanes of ByChannels in different banks.

  HT_INLINE int channel_at(unsigned channel) const { return at + channel * channel_pitch + channel / 8 * skew; }
};

struct Tiles {
  int images, channels;  // Of the result.
  int tile_images, tile_channels, tile_extents[3];
  int starts[3];          // Of the source, for the result's first position.
  unsigned count, parts;  // A group of channels has `count` tiles, which `parts` blocks take in turns.
  Divisor groups;         // Of channels.
  Divisor along[3];       // Tiles in a phase.
  Divisor periods[3];
  Divisor fan_out;              // Result channels for each source channel.
  SmallDivisor items_along[3];  // Of a tile.
  SmallDivisor passes;          // Of a warp, over one channel's items.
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

// They lie before the source's box: enough for an item's source row, from any bank on.
HT_INLINE void write_zeros(const Box& from) {
  for (int at = 4 * threadIdx.x; at < from.at; at += 4 * blockDim.x) *shared_at<unsigned>(at) = 0;
}

// `shift` moves the source on by so many taps.
template <typename A, int AXIS, Boundary BOUNDARY>
HT_INLINE void locate_axis(Tile& tile, unsigned& number, const Tiles& tiles, const Box& from, const Box& to,
                           int shift) {
  const Divisor period = A::period(tiles.periods[AXIS]);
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
  Tile tile{};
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
  Region &source = tile.source, &result = tile.result;
  if constexpr (S::IS_FLAT) {
    source.count[PLANES] = result.count[PLANES] = 1;
  } else {
    locate_axis<typename S::Planes, PLANES, S::BOUNDARY>(tile, number, tiles, from, to, first_plane_tap);
  }
  source.image = result.image = number * tiles.tile_images;
  source.images = result.images = min(tiles.tile_images, tiles.images - result.image);
  source.unneeded = S::Columns::OFFSET / S::Columns::UPSAMPLING - source.skipped[COLUMNS];
  result.unneeded = 0;
  return tile;
}

}  // namespace halotile
