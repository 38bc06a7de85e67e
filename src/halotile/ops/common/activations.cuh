// What a kernel applies to a sum before it is rounded, and the slope of that. Each gives 0 for 0, and NaN for NaN.
#pragma once
#include "ops/common/numeric.cuh"

namespace halotile {

struct Identity {
  template <typename T>
  static HT_INLINE T apply(T z) {
    return z;
  }
  template <typename T>
  static HT_INLINE T slope(T) {
    return 1;
  }
};

struct Silu {
  template <typename T>
  static HT_INLINE T apply(T z) {
    return z * sigmoid(z);
  }

  template <typename T>
  static HT_INLINE T slope(T z) {
    const T s = sigmoid(z);
    return s + z * s * (1 - s);
  }
};

struct Gelu {
  template <typename T>
  static HT_INLINE T apply(T z) {
    return z * share_below(z);
  }

  template <typename T>
  static HT_INLINE T slope(T z) {
    const T density = T(0.3989422804014327) * exp(T(-0.5) * z * z);
    return share_below(z) + z * density;
  }

 private:
  // Of the standard normal distribution.
  template <typename T>
  static HT_INLINE T share_below(T z) {
    return T(0.5) + T(0.5) * erf(z * T(0.7071067811865476));
  }
};

struct Relu {
  template <typename T>
  static HT_INLINE T apply(T z) {
    return z <= 0 ? 0 : z;
  }
  template <typename T>
  static HT_INLINE T slope(T z) {
    return z <= 0 ? 0 : 1;
  }
};

struct Relu6 {
  template <typename T>
  static HT_INLINE T apply(T z) {
    return z <= 0 ? 0 : z >= 6 ? 6 : z;
  }
  template <typename T>
  static HT_INLINE T slope(T z) {
    return z <= 0 || z >= 6 ? 0 : 1;
  }
};

}  // namespace halotile
