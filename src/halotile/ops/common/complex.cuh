// Complex numbers, and conversion between any two element types.
#pragma once
#include "ops/common/numeric.cuh"

namespace halotile {

template <typename R> struct alignas(2 * sizeof(R)) Complex {
  R re, im;

  HT_INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  HT_INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  HT_INLINE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  HT_INLINE Complex operator*(R b) const { return {re * b, im * b}; }
  HT_INLINE void operator+=(Complex b) { *this = *this + b; }
};

template <typename T> constexpr bool is_complex = false;
template <typename R> constexpr bool is_complex<Complex<R>> = true;
template <typename T> constexpr bool is_16_bit_float = is_same<T, __half> || is_same<T, __nv_bfloat16>;
template <typename T> constexpr bool is_integer = !(is_complex<T> || is_16_bit_float<T> || is_same<T, float> || is_same<T, double>);

template <typename T> struct RealOf { using type = T; };
template <typename R> struct RealOf<Complex<R>> { using type = R; };
template <typename T> using real_t = typename RealOf<T>::type;

// Rounds once, to nearest. Integers wrap.
template <typename To, typename From> HT_INLINE To convert(From value) {
  if constexpr (is_same<To, From>) return value;
  else if constexpr (is_complex<From>) return {real_t<To>(value.re), real_t<To>(value.im)};
  else if constexpr (is_complex<To>) return {convert<real_t<To>>(value), 0};
  else if constexpr (is_16_bit_float<From>) return convert<To>(widen(value));
  else if constexpr (is_integer<To> && !is_integer<From>) return To(llrint(value));
  else return To(value);
}

template <typename T> HT_INLINE T conjugate(T value, bool wanted = true) {
  if constexpr (is_complex<T>) value.im = wanted ? -value.im : value.im;
  return value;
}

template <typename T> HT_INLINE bool is_finite(T value) {
  if constexpr (is_complex<T>) return isfinite(value.re) && isfinite(value.im);
  else if constexpr (is_integer<T>) return true;
  else return isfinite(value);
}

template <typename T> HT_INLINE bool is_nan(T value) {
  if constexpr (is_complex<T>) return value.re != value.re && value.im != value.im;
  else return value != value;
}

template <typename T> HT_INLINE T not_a_number() {
  if constexpr (is_complex<T>) return {not_a_number<real_t<T>>(), not_a_number<real_t<T>>()};
  else return T(__int_as_float(0x7fc00000));
}

// The larger part's size, which is within 1.5 times of the modulus. NaNs are not reported.
template <typename T> HT_INLINE real_t<T> magnitude(T value) {
  if constexpr (is_complex<T>) return fmax(fabs(value.re), fabs(value.im));
  else return fabs(value);
}

// Every lane gets the same bits.
template <typename T> HT_INLINE T warp_sum(T value) {
  if constexpr (is_complex<T>) {
    return {warp_sum(value.re), warp_sum(value.im)};
  } else {
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
  }
}

// Of values that are not negative.
template <typename T> HT_INLINE T warp_max(T value) {
  if constexpr (is_same<T, float>) {
    return __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(value)));
  } else {
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
  }
}

}  // namespace halotile
