// Adjacent elements of any type, aligned so that they move in the widest accesses that their size allows.
#pragma once
#include "ops/common/pack.cuh"

namespace halotile {

template <typename T, int N = VECTOR<T>>
struct alignas(access_bytes(N * sizeof(T))) Run {
  T at[N];
};

}  // namespace halotile
