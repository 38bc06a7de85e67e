// What the padding round an axis holds.
#pragma once
#include "ops/common/numeric.cuh"

namespace halotile {

enum class Boundary { ZEROS, REFLECT, REPLICATE, CIRCULAR };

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

}  // namespace halotile
