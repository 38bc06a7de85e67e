// Element types: what each is summed in, and conversions that round once.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define HT_INLINE __device__ __forceinline__

namespace halotile {

using i64 = long long;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

template <typename A, typename B> constexpr bool is_same = false;
template <typename A> constexpr bool is_same<A, A> = true;

template <bool CONDITION, typename A, typename B> struct Select { using type = A; };
template <typename A, typename B> struct Select<false, A, B> { using type = B; };
template <bool CONDITION, typename A, typename B> using select_t = typename Select<CONDITION, A, B>::type;

template <typename T> using sum_t = select_t<is_same<T, double>, double, float>;

HT_INLINE float widen(__half value) { return __half2float(value); }
HT_INLINE float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
HT_INLINE float widen(float value) { return value; }
HT_INLINE double widen(double value) { return value; }

template <typename T> HT_INLINE T narrow(sum_t<T> value) {
  if constexpr (is_same<T, __half>) return __float2half_rn(value);
  else if constexpr (is_same<T, __nv_bfloat16>) return __float2bfloat16_rn(value);
  else return value;
}

// Two special-function instructions, good to about 2 float32 ulps. Subnormals play no part in 1 + e^-x, so the
// flushing forms are as accurate and skip the rescaling that __expf and __fdividef add.
HT_INLINE float sigmoid(float x) {
  float power, reciprocal;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * -1.4426950408889634f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(1.0f + power));
  return reciprocal;
}

HT_INLINE double sigmoid(double x) { return 1 / (1.0 + exp(-x)); }

}  // namespace halotile
