// A stand-in for the part of torch's C++ API that launches kernels, so that extensions check without torch.
#pragma once
#define HALOTILE_TORCH
#include <halotile/torch_tensor.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <tuple>

#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define AT_ERROR(...) TORCH_CHECK(false, __VA_ARGS__)
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define TORCH_CHECK_NE(a, b) TORCH_CHECK((a) != (b))
#define TORCH_CHECK_LT(a, b) TORCH_CHECK((a) < (b))
#define TORCH_CHECK_LE(a, b) TORCH_CHECK((a) <= (b))
#define TORCH_CHECK_GT(a, b) TORCH_CHECK((a) > (b))
#define TORCH_CHECK_GE(a, b) TORCH_CHECK((a) >= (b))
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_WARN(...) (std::cerr << c10::str(__VA_ARGS__) << "\n")
#define TORCH_WARN_ONCE TORCH_WARN
#define C10_CUDA_CHECK(call) \
  do { \
    const cudaError_t halotile_status = call; \
    if (halotile_status) throw c10::Error(c10::str("CUDA error at line ", __LINE__, ": ", cudaGetErrorString(halotile_status))); \
  } while (false)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define CUDA_KERNEL_ASSERT assert
#define C10_WARP_SIZE 32
#define C10_HOST_DEVICE __host__ __device__

#define AT_DISPATCH_CASE(chosen, ...) \
  case chosen: { \
    using scalar_t [[maybe_unused]] = typename c10::ScalarTypeToCppType<chosen>::type; \
    return __VA_ARGS__(); \
  }
#define AT_DISPATCH_SWITCH(chosen, name, ...) \
  [&] { \
    switch (c10::ScalarType(chosen)) { \
      __VA_ARGS__ \
      default: throw c10::Error(c10::str(name, " is not implemented for ", c10::ScalarType(chosen))); \
    } \
  }()
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) AT_DISPATCH_CASE(at::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(at::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) \
  AT_DISPATCH_CASE(at::kByte, __VA_ARGS__) AT_DISPATCH_CASE(at::kChar, __VA_ARGS__) AT_DISPATCH_CASE(at::kShort, __VA_ARGS__) \
  AT_DISPATCH_CASE(at::kInt, __VA_ARGS__) AT_DISPATCH_CASE(at::kLong, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__)
#define HALOTILE_DISPATCH(cases, type, name, ...) AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_##cases(__VA_ARGS__))
#define HALOTILE_DISPATCH_AND(cases, a, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_##cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__))
#define HALOTILE_DISPATCH_AND2(cases, a, b, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_##cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__) AT_DISPATCH_CASE(b, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES(...) HALOTILE_DISPATCH(FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) HALOTILE_DISPATCH_AND(FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) HALOTILE_DISPATCH_AND2(FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) HALOTILE_DISPATCH_AND(FLOATING_TYPES, at::kHalf, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) HALOTILE_DISPATCH(INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) HALOTILE_DISPATCH(ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) HALOTILE_DISPATCH_AND(ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) HALOTILE_DISPATCH_AND2(ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE(at::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(at::kBFloat16, __VA_ARGS__))

#ifdef __CUDACC__
template <typename T, typename Value> __device__ T gpuAtomicAdd(T* target, Value value) { return atomicAdd(target, T(value)); }
template <typename Bits, typename Value> __device__ c10::Narrow<Bits> gpuAtomicAdd(c10::Narrow<Bits>* target, Value value) {
  return atomicAdd(&target->x, c10::Narrow<Bits>(value).x);
}
template <typename Bits, typename Value> __device__ void atomicAdd(c10::Narrow<Bits>* target, Value value) { gpuAtomicAdd(target, value); }
#define gpuAtomicAddNoReturn gpuAtomicAdd
#endif

// Bindings become templates that nothing instantiates.
#define HALOTILE_JOIN(a, b) a##b
#define HALOTILE_BINDINGS(line, module) template <typename Module> static void HALOTILE_JOIN(halotile_bindings_, line)(Module& module)
#define PYBIND11_MODULE(name, module) HALOTILE_BINDINGS(__LINE__, module)
#define TORCH_LIBRARY(name, module) HALOTILE_BINDINGS(__LINE__, module)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_LIBRARY_IMPL(name, key, module) HALOTILE_BINDINGS(__LINE__, module)
#define TORCH_FN(function) function

namespace pybind11 {
struct arg {
  arg(const char*) {}
  template <typename T> arg& operator=(const T&) { return *this; }
};
struct none {};
}  // namespace pybind11
namespace py = pybind11;
