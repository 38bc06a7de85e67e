// What the padding round an axis holds.
#pragma once
#include "ops/common/numeric.cuh"

namespace halotile {

// boundary.py draws them.
enum class Boundary { ZEROS, REFLECT, REPLICATE, CIRCULAR, SYMMETRIC, CONSTANT };

// The position whose sample a boundary repeats at `at`. Further out than any padding, it is just some sample.
template <Boundary BOUNDARY>
HT_INLINE i64 repeated_position(i64 at, i64 length) {
  if constexpr (BOUNDARY == Boundary::REFLECT) at = at < 0 ? -at : 2 * (length - 1) - at;
  if constexpr (BOUNDARY == Boundary::CIRCULAR) at = at < 0 ? at + length : at - length;
  return max(min(at, length - 1), 0ll);
}

// The same for any position. With zeros as the boundary, one in the padding stays there.
template <Boundary BOUNDARY, typename Index>
HT_INLINE Index sample_position(Index at, Index length) {
  const bool stays = BOUNDARY == Boundary::ZEROS || (at >= 0 && at < length);
  return stays ? at : Index(repeated_position<BOUNDARY>(at, length));
}

// For any boundary, however far it reaches: where the sample at `at` lies, or -1 where the padding repeats none.
template <typename Index>
HT_INLINE Index extended_position(Index at, Index length, Boundary boundary) {
  if (at >= 0 && at < length) return at;
  if (boundary == Boundary::ZEROS || boundary == Boundary::CONSTANT) return -1;
  if (boundary == Boundary::REPLICATE || length == 1) return at < 0 ? 0 : length - 1;
  // The padding is made of legs that each cross the axis once.
  const Index skipped = boundary == Boundary::REFLECT, leg = length - skipped;
  Index along = at < 0 ? -1 - at : at - length;
  bool is_rising = (at < 0) != (boundary == Boundary::CIRCULAR);
  if (along >= leg) {  // Rare, and slow.
    is_rising ^= boundary != Boundary::CIRCULAR && along / leg % 2;
    along %= leg;
  }
  return is_rising ? along + skipped : length - 1 - along - skipped;
}

}  // namespace halotile
