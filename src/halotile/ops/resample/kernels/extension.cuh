// What lies beyond the ends of a signal, as a weighted sum of its samples. extension.py draws the modes.
#pragma once
#include "ops/common/boundary.cuh"

namespace halotile::resample {

enum class Mode { ZEROS, CONSTANT, WRAP, EDGE, SYMMETRIC, REFLECT, ANTISYMMETRIC, ANTIREFLECT, SMOOTH, LINE };

HT_INLINE i64 floor_div(i64 value, i64 step) { return value >= 0 ? value / step : -((step - 1 - value) / step); }

// Calls add(position, weight) for each sample that has a share in the value at `at`, which is outside the signal.
template <typename Add>
HT_INLINE void for_each_share(i64 at, i64 length, Mode mode, Add add) {
  const i64 last = length - 1;
  const auto repeated = [&](Boundary boundary) { return extended_position(at, length, boundary); };
  // A weight of 0 is no share, or it would let a NaN through.
  const auto add_unless_zero = [&](i64 position, double weight) {
    if (weight != 0) add(position, weight);
  };
  if (mode == Mode::ZEROS || mode == Mode::CONSTANT) return;
  if (mode == Mode::ANTISYMMETRIC) {
    add(repeated(Boundary::SYMMETRIC), floor_div(at, length) % 2 ? -1.0 : 1.0);
  } else if (mode < Mode::ANTISYMMETRIC || length == 1) {
    const Boundary mirror = mode == Mode::SYMMETRIC ? Boundary::SYMMETRIC : Boundary::REFLECT;
    add(repeated(mode == Mode::WRAP ? Boundary::CIRCULAR : mode == Mode::EDGE ? Boundary::REPLICATE : mirror), 1.0);
  } else if (mode == Mode::ANTIREFLECT) {
    // Each half turn about an end adds twice that end.
    const i64 turns = at < 0 ? floor_div(at, last) : (at - 1) / last, about_first = floor_div(turns, 2);
    add(repeated(Boundary::REFLECT), turns % 2 ? -1.0 : 1.0);
    add_unless_zero(0, -2.0 * about_first);
    add_unless_zero(last, 2.0 * (turns - about_first));
  } else {
    // A straight line through the nearer end and one other sample.
    const i64 end = at < 0 ? 0 : last, other = mode == Mode::LINE ? last - end : at < 0 ? 1 : last - 1;
    const double weight = double(at - end) / double(other - end);
    add(end, 1 - weight);
    add(other, weight);
  }
}

}  // namespace halotile::resample
