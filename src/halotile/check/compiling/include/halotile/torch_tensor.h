// Tensors: their layout, views, factories and copies. There is no arithmetic on them.
#pragma once
#include <halotile/protocol.h>
#include <halotile/torch_basics.h>

#include <memory>

namespace at {
using namespace c10;

template <typename T> struct DefaultPtrTraits {};
template <typename T> struct RestrictPtrTraits {};

template <typename T, size_t N, typename Index> struct TensorAccessor {
  T* elements;
  Index sizes[N], strides[N];
  __host__ __device__ T* data() const { return elements; }
  __host__ __device__ Index size(int axis) const { return sizes[axis]; }
  __host__ __device__ Index stride(int axis) const { return strides[axis]; }
  __host__ __device__ decltype(auto) operator[](Index i) const {
    if constexpr (N == 1) {
      return elements[i * strides[0]];
    } else {
      TensorAccessor<T, N - 1, Index> inner{elements + i * strides[0]};
      for (size_t axis = 1; axis < N; axis++) inner.sizes[axis - 1] = sizes[axis], inner.strides[axis - 1] = strides[axis];
      return inner;
    }
  }
};
template <typename T, size_t N, template <typename> class = DefaultPtrTraits> using PackedTensorAccessor32 = TensorAccessor<T, N, int32_t>;
template <typename T, size_t N, template <typename> class = DefaultPtrTraits> using PackedTensorAccessor64 = TensorAccessor<T, N, int64_t>;

class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const halotile::Layout& layout, Device device = kCUDA) : layout_(layout), device_(device), defined_(true) {}

  // Uninitialised. A CPU tensor is in pinned memory, which the checker can reach.
  static Tensor allocate(const IntArrayRef& sizes, TensorOptions options) {
    Tensor made = Tensor({nullptr, int64_t(options.dtype())}, options.device()).dense(sizes);
    const bool on_gpu = made.is_cuda();
    void* data = nullptr;
    TORCH_CHECK((on_gpu ? cudaMalloc(&data, made.nbytes()) : cudaMallocHost(&data, made.nbytes())) == cudaSuccess, "No memory for ", sizes);
    made.layout_.data = static_cast<char*>(data);
    made.owner_ = std::shared_ptr<void>(data, [on_gpu](void* held) { on_gpu ? cudaFree(held) : cudaFreeHost(held); });
    halotile::ask("describe", &made.layout_);
    return made;
  }

  const halotile::Layout& raw() const { return layout_; }
  bool defined() const { return defined_; }
  int64_t dim() const { return layout_.axes; }
  int64_t ndimension() const { return dim(); }
  int64_t size(int64_t axis) const { return layout_.sizes[wrap(axis, dim())]; }
  int64_t stride(int64_t axis) const { return layout_.strides[wrap(axis, dim())]; }
  IntArrayRef sizes() const { return IntArrayRef(layout_.sizes, dim()); }
  IntArrayRef strides() const { return IntArrayRef(layout_.strides, dim()); }
  int64_t numel() const { return product(sizes()); }
  int64_t element_size() const { return elementSize(scalar_type()); }
  int64_t itemsize() const { return element_size(); }
  size_t nbytes() const { return numel() * element_size(); }
  ScalarType scalar_type() const { return ScalarType(layout_.dtype); }
  ScalarType dtype() const { return scalar_type(); }
  Device device() const { return device_; }
  int get_device() const { return device_.index(); }
  bool is_cuda() const { return device_.is_cuda(); }
  bool is_cpu() const { return device_.is_cpu(); }
  bool requires_grad() const { return false; }
  bool is_floating_point() const { return dtype() == kHalf || dtype() == kBFloat16 || dtype() == kFloat || dtype() == kDouble; }
  bool is_same_size(const Tensor& other) const { return sizes() == other.sizes(); }
  TensorOptions options() const { return TensorOptions(dtype()).device(device_); }

  struct Type {
    ScalarType scalar;
    bool on_gpu;
    bool is_cuda() const { return on_gpu; }
    ScalarType scalarType() const { return scalar; }
    operator ScalarType() const { return scalar; }
  };
  Type type() const { return {dtype(), is_cuda()}; }

  bool is_contiguous(MemoryFormat = MemoryFormat::Contiguous) const {
    const Tensor gapless = dense(sizes());
    for (int axis = 0; axis < dim(); axis++) {
      if (size(axis) > 1 && stride(axis) != gapless.stride(axis)) return numel() == 0;
    }
    return true;
  }

  void* data_ptr() const { return layout_.data; }
  void* mutable_data_ptr() const { return layout_.data; }
  const void* const_data_ptr() const { return layout_.data; }
  template <typename T> T* data_ptr() const {
    constexpr ScalarType expected = CppTypeToScalarType<std::remove_const_t<T>>::value;
    if (dtype() != expected) throw Error(str("expected scalar type ", expected, " but found ", dtype()));
    return static_cast<T*>(data_ptr());
  }
  template <typename T> T* data() const { return data_ptr<T>(); }
  template <typename T> T* mutable_data_ptr() const { return data_ptr<T>(); }
  template <typename T> const T* const_data_ptr() const { return data_ptr<T>(); }
  template <typename T, size_t N, template <typename> class = DefaultPtrTraits> auto packed_accessor32() const { return indexer<T, N, int32_t>(); }
  template <typename T, size_t N, template <typename> class = DefaultPtrTraits> auto packed_accessor64() const { return indexer<T, N, int64_t>(); }
  template <typename T, size_t N> auto accessor() const { return indexer<T, N, int64_t>(); }
  template <typename T> T item() const {
    TORCH_CHECK(numel() == 1);
    T value{};
    const Tensor converted = to(CppTypeToScalarType<T>::value);
    cudaMemcpy(&value, converted.data_ptr(), sizeof value, cudaMemcpyDefault);
    return value;
  }

  Tensor as_strided(const IntArrayRef& sizes, const IntArrayRef& strides) const {
    TORCH_CHECK(sizes.size() <= halotile::MAX_AXES && sizes.size() == strides.size());
    Tensor view = *this;
    view.layout_.axes = sizes.size();
    for (size_t axis = 0; axis < sizes.size(); axis++) view.layout_.sizes[axis] = sizes[axis], view.layout_.strides[axis] = strides[axis];
    return view;
  }
  Tensor view(IntArrayRef sizes) const {
    TORCH_CHECK(is_contiguous(), "The stand-in views contiguous tensors only; use reshape.");
    for (int64_t& size : sizes) {
      if (size == -1 && product(sizes)) size = numel() / -product(sizes);
    }
    TORCH_CHECK(product(sizes) == numel(), "The shape ", sizes, " is invalid for ", numel(), " elements.");
    return dense(sizes);
  }
  Tensor reshape(const IntArrayRef& sizes) const { return contiguous().view(sizes); }
  Tensor view_as(const Tensor& other) const { return view(other.sizes()); }
  Tensor flatten() const { return reshape(-1); }
  Tensor permute(const IntArrayRef& order) const {
    IntArrayRef sizes, strides;
    for (int64_t axis : order) sizes.push_back(size(axis)), strides.push_back(stride(axis));
    return as_strided(sizes, strides);
  }
  Tensor transpose(int64_t a, int64_t b) const {
    IntArrayRef order;
    for (int axis = 0; axis < dim(); axis++) order.push_back(axis);
    std::swap(order[wrap(a, dim())], order[wrap(b, dim())]);
    return permute(order);
  }
  Tensor t() const { return transpose(0, -1); }
  Tensor narrow(int64_t axis, int64_t start, int64_t length) const {
    TORCH_CHECK(start >= 0 && length >= 0 && start + length <= size(axis));
    Tensor view = *this;
    view.layout_.data += start * stride(axis) * element_size(), view.layout_.sizes[wrap(axis, dim())] = length;
    return view;
  }
  Tensor slice(int64_t axis, int64_t start = 0, int64_t end = INT64_MAX) const {
    const auto bounded = [&](int64_t at) { return std::max<int64_t>(0, std::min(at < 0 ? at + size(axis) : at, size(axis))); };
    return narrow(axis, bounded(start), std::max<int64_t>(bounded(end) - bounded(start), 0));
  }
  Tensor squeeze(int64_t axis) const {
    IntArrayRef kept;
    for (int other = 0; other < dim(); other++) {
      if (other != wrap(axis, dim()) || size(axis) != 1) kept.push_back(other);
    }
    return permute(kept);
  }
  Tensor unsqueeze(int64_t axis) const {
    IntArrayRef new_sizes = sizes(), new_strides = strides();
    axis = wrap(axis, dim() + 1);
    new_sizes.insert(new_sizes.begin() + axis, 1);
    new_strides.insert(new_strides.begin() + axis, axis < dim() ? size(axis) * stride(axis) : 1);
    return as_strided(new_sizes, new_strides);
  }
  Tensor select(int64_t axis, int64_t index) const { return narrow(axis, wrap(index, size(axis)), 1).squeeze(axis); }
  Tensor operator[](int64_t index) const { return select(0, index); }
  Tensor expand(const IntArrayRef& wanted) const {
    if (dim() < int64_t(wanted.size())) return unsqueeze(0).expand(wanted);
    Tensor view = *this;
    for (size_t axis = 0; axis < wanted.size(); axis++) {
      if (wanted[axis] == -1 || wanted[axis] == size(axis)) continue;
      TORCH_CHECK(size(axis) == 1, "The shape ", sizes(), " can't expand to ", wanted);
      view.layout_.sizes[axis] = wanted[axis], view.layout_.strides[axis] = 0;
    }
    return view;
  }
  Tensor detach() const { return *this; }

  Tensor new_empty(const IntArrayRef& sizes, TensorOptions chosen = {}) const { return allocate(sizes, chosen.over(options())); }
  Tensor new_full(const IntArrayRef& sizes, double value, TensorOptions chosen = {}) const { return new_empty(sizes, chosen).fill_(value); }
  Tensor new_zeros(const IntArrayRef& sizes, TensorOptions chosen = {}) const { return new_full(sizes, 0, chosen); }
  Tensor new_ones(const IntArrayRef& sizes, TensorOptions chosen = {}) const { return new_full(sizes, 1, chosen); }
  Tensor copy_(const Tensor& source) const { return halotile::ask("assign", &layout_, &source.layout_), *this; }
  Tensor fill_(double value) const {
    const Tensor scalar = allocate({}, kDouble);
    *scalar.data_ptr<double>() = value;
    return copy_(scalar);
  }
  Tensor zero_() const { return fill_(0); }
  Tensor clone() const { return new_empty(sizes()).copy_(*this); }
  Tensor contiguous(MemoryFormat = MemoryFormat::Contiguous) const { return is_contiguous() ? *this : clone(); }
  Tensor to(TensorOptions chosen) const {
    chosen = chosen.over(options());
    return chosen.dtype() == dtype() && chosen.device() == device_ ? *this : allocate(sizes(), chosen).copy_(*this);
  }
  Tensor toType(ScalarType type) const { return to(type); }
  Tensor type_as(const Tensor& other) const { return to(other.options()); }
  Tensor cpu() const { return to(kCPU); }
  Tensor cuda() const { return to(kCUDA); }

 private:
  halotile::Layout layout_ = {};
  Device device_ = kCPU;
  bool defined_ = false;
  std::shared_ptr<void> owner_;

  static int64_t wrap(int64_t index, int64_t count) {
    if (index < -count || index >= count) throw Error(str("the index or axis ", index, " is out of range for ", count));
    return index < 0 ? index + count : index;
  }
  static int64_t product(const IntArrayRef& sizes) {
    int64_t count = 1;
    for (int64_t size : sizes) count *= size;
    return count;
  }
  Tensor dense(const IntArrayRef& sizes) const {
    IntArrayRef strides = sizes;
    for (int64_t axis = int64_t(sizes.size()) - 1, step = 1; axis >= 0; step *= sizes[axis--]) {
      TORCH_CHECK(sizes[axis] >= 0, "The shape ", sizes, " has a negative size.");
      strides[axis] = step;
    }
    return as_strided(sizes, strides);
  }
  template <typename T, size_t N, typename Index> TensorAccessor<T, N, Index> indexer() const {
    TORCH_CHECK(dim() == N, "The accessor has ", N, " axes and the tensor ", dim());
    TensorAccessor<T, N, Index> made{data_ptr<T>()};
    for (size_t axis = 0; axis < N; axis++) made.sizes[axis] = size(axis), made.strides[axis] = stride(axis);
    return made;
  }
};

inline Tensor empty(const IntArrayRef& sizes, TensorOptions options = {}) { return Tensor::allocate(sizes, options); }
inline Tensor full(const IntArrayRef& sizes, double value, TensorOptions options = {}) { return empty(sizes, options).fill_(value); }
inline Tensor zeros(const IntArrayRef& sizes, TensorOptions options = {}) { return full(sizes, 0, options); }
inline Tensor ones(const IntArrayRef& sizes, TensorOptions options = {}) { return full(sizes, 1, options); }
inline Tensor empty_like(const Tensor& like, TensorOptions options = {}) { return like.new_empty(like.sizes(), options); }
inline Tensor full_like(const Tensor& like, double value, TensorOptions options = {}) { return empty_like(like, options).fill_(value); }
inline Tensor zeros_like(const Tensor& like, TensorOptions options = {}) { return full_like(like, 0, options); }
inline Tensor ones_like(const Tensor& like, TensorOptions options = {}) { return full_like(like, 1, options); }
inline Tensor empty_strided(const IntArrayRef& sizes, const IntArrayRef& strides, TensorOptions options = {}) {
  int64_t reach = 1;
  for (size_t axis = 0; axis < sizes.size(); axis++) reach += (sizes[axis] - 1) * strides.at(axis);
  return empty(std::max<int64_t>(reach, 0), options).as_strided(sizes, strides);
}
struct NoGradGuard {
  NoGradGuard() {}
};
inline optional<Device> device_of(const Tensor& tensor) { return tensor.device(); }

}  // namespace at

namespace torch {
using namespace at;
}
