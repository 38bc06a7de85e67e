// torch's errors, element types, devices and options.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace c10 {

using std::nullopt;
using std::optional;

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts> std::string str(const Parts&... parts) {
  std::ostringstream text;
  (void)(text << ... << parts);
  return text.str();
}

#define TORCH_CHECK(condition, ...) \
  do { \
    if (!(condition)) throw c10::Error(c10::str("line ", __LINE__, " expects " #condition ". ", ##__VA_ARGS__)); \
  } while (false)

template <typename Bits> struct Narrow {
  Bits x;
  Narrow() = default;
  __host__ __device__ Narrow(Bits value) : x(value) {}
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>> __host__ __device__ Narrow(T value) : x(float(value)) {}
  __host__ __device__ operator float() const { return float(x); }
  template <typename T, typename = std::enable_if_t<std::is_same_v<T, Bits>>> __host__ __device__ operator T() const { return x; }
  __host__ __device__ Narrow operator-() const { return -float(x); }
#define HALOTILE_OPERATOR(op) \
  template <typename T> __host__ __device__ std::enable_if_t<std::is_same_v<T, Narrow>, Narrow> operator op(T other) const { return float(x) op float(other.x); } \
  __host__ __device__ Narrow& operator op##=(Narrow other) { return *this = *this op other; }
  HALOTILE_OPERATOR(+) HALOTILE_OPERATOR(-) HALOTILE_OPERATOR(*) HALOTILE_OPERATOR(/)
#undef HALOTILE_OPERATOR
};
using Half = Narrow<__half>;
using BFloat16 = Narrow<__nv_bfloat16>;

// With torch's own numbers.
#define HALOTILE_SCALAR_TYPES(X) \
  X(uint8_t, Byte, UInt8, 0) X(int8_t, Char, Int8, 1) X(int16_t, Short, Int16, 2) X(int32_t, Int, Int32, 3) \
  X(int64_t, Long, Int64, 4) X(c10::Half, Half, Float16, 5) X(float, Float, Float32, 6) X(double, Double, Float64, 7) \
  X(bool, Bool, Boolean, 11) X(c10::BFloat16, BFloat16, BrainFloat16, 15)

enum class ScalarType : int8_t {
#define HALOTILE_MEMBER(type, name, sized, number) name = number,
  HALOTILE_SCALAR_TYPES(HALOTILE_MEMBER)
};
using Dtype = ScalarType;

template <typename T> struct CppTypeToScalarType;
template <ScalarType> struct ScalarTypeToCppType;
#define HALOTILE_CONSTANTS(cpp, name, sized, number) \
  constexpr ScalarType k##name = ScalarType::name, k##sized = ScalarType::name; \
  template <> struct CppTypeToScalarType<cpp> { static constexpr ScalarType value = k##name; }; \
  template <> struct ScalarTypeToCppType<k##name> { using type = cpp; };
HALOTILE_SCALAR_TYPES(HALOTILE_CONSTANTS)
constexpr ScalarType kF16 = kHalf, kF32 = kFloat, kF64 = kDouble, kI32 = kInt, kI64 = kLong, kU8 = kByte;

inline const char* toString(ScalarType type) {
#define HALOTILE_NAME(cpp, name, sized, number) if (type == k##name) return #name;
  HALOTILE_SCALAR_TYPES(HALOTILE_NAME)
  return "?";
}
inline size_t elementSize(ScalarType type) {
#define HALOTILE_SIZE(cpp, name, sized, number) if (type == k##name) return sizeof(cpp);
  HALOTILE_SCALAR_TYPES(HALOTILE_SIZE)
  return 0;
}
inline std::ostream& operator<<(std::ostream& out, ScalarType type) { return out << toString(type); }

template <typename T> struct OpMath { using type = T; };
template <typename Bits> struct OpMath<Narrow<Bits>> { using type = float; };
template <typename T> using opmath_type = typename OpMath<T>::type;
template <typename T, bool ON_GPU> using acc_type = std::conditional_t<std::is_integral_v<T>, int64_t, opmath_type<T>>;

enum class DeviceType { CPU, CUDA };
enum class Layout { Strided };
enum class MemoryFormat { Contiguous };
using DeviceIndex = int8_t;
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
constexpr Layout kStrided = Layout::Strided;

struct Device {
  DeviceType kind;
  Device(DeviceType kind, int = 0) : kind(kind) {}
  Device(const char* name) : kind(std::string(name) == "cpu" ? kCPU : kCUDA) {}
  DeviceType type() const { return kind; }
  DeviceIndex index() const { return is_cuda() ? 0 : -1; }
  bool is_cuda() const { return kind == kCUDA; }
  bool is_cpu() const { return kind == kCPU; }
  bool operator==(Device other) const { return kind == other.kind; }
  bool operator!=(Device other) const { return kind != other.kind; }
};
inline std::ostream& operator<<(std::ostream& out, Device device) { return out << (device.is_cuda() ? "cuda:0" : "cpu"); }

// What is not set comes from a tensor that it is like, or else is float32 on the CPU.
struct TensorOptions {
  optional<ScalarType> type;
  optional<Device> place;
  TensorOptions() = default;
  TensorOptions(ScalarType type) : type(type) {}
  TensorOptions(Device place) : place(place) {}
  TensorOptions(DeviceType place) : place(place) {}
  TensorOptions dtype(ScalarType chosen) const { return TensorOptions(chosen).over(*this); }
  TensorOptions device(Device chosen, int = 0) const { return TensorOptions(chosen).over(*this); }
  TensorOptions layout(Layout) const { return *this; }
  TensorOptions requires_grad(bool) const { return *this; }
  TensorOptions memory_format(MemoryFormat) const { return *this; }
  ScalarType dtype() const { return type.value_or(kFloat); }
  Device device() const { return place.value_or(kCPU); }
  TensorOptions over(TensorOptions base) const {
    if (type) base.type = type;
    if (place) base.place = place;
    return base;
  }
};
inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions device(Device place) { return place; }

struct IntArrayRef : std::vector<int64_t> {
  IntArrayRef() = default;
  IntArrayRef(int64_t only) : vector{only} {}
  IntArrayRef(std::initializer_list<int64_t> items) : vector(items) {}
  IntArrayRef(const std::vector<int64_t>& items) : vector(items) {}
  IntArrayRef(const int64_t* items, size_t count) : vector(items, items + count) {}
  std::vector<int64_t> vec() const { return *this; }
  bool equals(const IntArrayRef& other) const { return *this == other; }
};
inline std::ostream& operator<<(std::ostream& out, const IntArrayRef& items) {
  out << "[";
  for (size_t i = 0; i < items.size(); i++) out << (i ? ", " : "") << items[i];
  return out << "]";
}

template <typename T> constexpr T ceil_div(T value, T step) { return (value + step - 1) / step; }

namespace cuda {
struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return nullptr; }
  void synchronize() const { cudaDeviceSynchronize(); }
};
inline CUDAStream getCurrentCUDAStream(int = 0) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = 0) { return {}; }
inline int current_device() { return 0; }
inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  return cudaGetDeviceProperties(&properties, 0), &properties;
}
struct CUDAGuard {
  template <typename... Any> CUDAGuard(const Any&...) {}
};
using OptionalCUDAGuard = CUDAGuard;
}  // namespace cuda
using DeviceGuard = cuda::CUDAGuard;
using OptionalDeviceGuard = cuda::CUDAGuard;

}  // namespace c10
