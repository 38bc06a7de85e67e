// Floating-point formats and rounding. A double holds every value of every format.
#pragma once
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "program.h"

template <typename To, typename From> To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline float as_float(u64 bits) { return bit_cast<float>(u32(bits)); }
// The GPU gives one NaN for every float32 operation.
inline u32 float_bits(float value) { return value != value ? 0x7fffffff : bit_cast<u32>(value); }

inline double decode(Type type, u64 bits) {
  switch (type) {
    case Type::F64: return bit_cast<double>(bits);
    case Type::F32: return as_float(bits);
    case Type::TF32: return as_float(bits & ~0x1fffull);
    case Type::BF16: return as_float(bits << 16);
    default: {
      const u32 magnitude = bits & 0x7fff;
      const double value = magnitude > 0x7c00 ? NAN : magnitude == 0x7c00 ? INFINITY : as_float(magnitude << 13) * 0x1p112;
      return bits & 0x8000 ? -value : value;
    }
  }
}

inline u64 encode(Type type, double value, Rounding rounding = Rounding::RN, bool finite = false) {
  if (type == Type::F64) return bit_cast<u64>(value);
  if (type == Type::F32 && rounding == Rounding::RN) return float_bits(float(value));
  const int fraction = type == Type::F32 ? 23 : type == Type::BF16 ? 7 : 10, exponent = type == Type::F16 ? 5 : 8;
  const int padding = type == Type::TF32 ? 13 : 0, lowest = 2 - (1 << (exponent - 1));
  if (value != value) return low_bits(exponent + fraction) << padding;

  const bool negative = std::signbit(value);
  const u64 infinity = low_bits(exponent) << fraction;
  u64 bits = infinity;
  if (std::isfinite(value)) {
    const int scale = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
    const double scaled = std::ldexp(std::fabs(value), fraction - scale), rest = scaled - std::floor(scaled);
    const bool nearest = rounding == Rounding::RN || rounding == Rounding::RNA;
    const bool outward = rounding == (negative ? Rounding::RM : Rounding::RP);
    bits = (u64(scale - lowest) << fraction) + u64(scaled);
    bits += nearest ? rest > 0.5 || (rest == 0.5 && (rounding == Rounding::RNA || bits & 1)) : outward && rest > 0;
    bits = std::min(bits, nearest || outward ? infinity : infinity - 1);
  }
  if (finite && bits == infinity) bits--;
  return (u64(negative) << (exponent + fraction) | bits) << padding;
}

inline double flush(Type type, double value) {
  const double smallest = type == Type::F64 ? 0x1p-1022 : type == Type::F16 ? 0x1p-14 : 0x1p-126;
  return std::fabs(value) < smallest ? std::copysign(0.0, value) : value;
}

// a + b, made odd where it is inexact, so that rounding it again to a narrower format is rounding once.
inline double sum_to_odd(double a, double b) {
  const double sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
  if (!std::isfinite(sum) || error == 0 || bit_cast<u64>(sum) & 1) return sum;
  return std::nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

// Runs `compute` in the host's rounding mode of the same name. It must read its inputs through volatiles.
template <typename Compute> auto with_rounding(Rounding rounding, Compute compute) {
  if (rounding == Rounding::RN) return compute();
  std::fesetround(rounding == Rounding::RZ ? FE_TOWARDZERO : rounding == Rounding::RM ? FE_DOWNWARD : FE_UPWARD);
  volatile auto result = compute();
  std::fesetround(FE_TONEAREST);
  return result;
}
