// What the kernels of a long filter compute, and how it is cut up.
//
//   out[filter, member, j] = the sum over term and n of b[filter, term, n] * a[filter, member, term, j + shift - n]
//
// A convolution has x as a, its taps as b, and the batch as the members. In the filter's gradient, a and b are x and
// the output's gradient, and the batch is the terms. Outputs go in tiles, and b goes in partitions. A tile is the sum,
// in the frequency domain, of one product for each term and partition.
#pragma once
#include "ops/common/indexing.cuh"

namespace halotile {

struct Absent {};  // The element type of an array that is left out.
template <typename T>
constexpr bool is_given = !is_same<T, Absent>;

struct Row {
  unsigned filter, member, term;
};

struct Steps {
  i64 filter, member, term, position;

  HT_INLINE i64 to(Row row) const { return row.filter * filter + row.member * member + row.term * term; }
};

// Point i of a transform stands for position `start + i` of a row, if `from <= i < to`.
struct Segment {
  Row row;
  i64 start;
  int from, to;

  HT_INLINE bool is_empty() const { return from >= to; }
};

struct OutputTile {
  unsigned filter, member, index;
};

struct Job {
  Steps a, a_gate, b, bias, out_gate, residual, out;
  i64 length, taps, outputs, shift;
  int tile_outputs, partition_taps;
  int lead;  // The point of a transform that holds its tile's first output.
  unsigned filters, terms;
  Divisor members, tiles, partitions;
  Divisor products;    // Of a tile: terms times partitions.
  Divisor shares;      // The blocks that divide a tile's products among them. Each writes sums of its own,
  unsigned per_share;  // of so many products,
  i64 share_step;      // this far after the one before.

  // Members come fastest, so blocks that run together read the same spectra.
  HT_INLINE OutputTile tile(unsigned number) const {
    const unsigned member = members.pop(number), index = tiles.pop(number);
    return {number, member, index};
  }

  HT_INLINE Segment of_a(OutputTile tile, unsigned product) const {
    const i64 partition = partitions.pop(product);
    const i64 start = i64(tile.index) * tile_outputs + shift - lead - partition * partition_taps;
    const int end = lead + tile_outputs;
    return {{tile.filter, tile.member, product}, start, clamp_to(-start, 0, end), clamp_to(length - start, 0, end)};
  }

  HT_INLINE Segment of_b(unsigned filter, unsigned product) const {
    const i64 start = i64(partitions.pop(product)) * partition_taps;
    return {{filter, 0, product}, start, 0, clamp_to(taps - start, 0, partition_taps)};
  }

  HT_INLINE Segment of_out(OutputTile tile) const {
    const i64 first = i64(tile.index) * tile_outputs;
    return {{tile.filter, tile.member, 0}, first - lead, lead, lead + clamp_to(outputs - first, 0, tile_outputs)};
  }
};

#define HT_JOB const __grid_constant__ Job job

}  // namespace halotile
