// Calls a function of any signature with the checker's arguments, and hands back what it returns.
#pragma once
#include <halotile/protocol.h>

#include <exception>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

struct __half;
struct __nv_bfloat16;
struct CUstream_st;

namespace halotile {

template <typename T> constexpr Family family_of() {
  if constexpr (std::is_same_v<T, bool>) return Family::boolean;
  else if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, __half>) return Family::floating;
  else if constexpr (std::is_same_v<T, __nv_bfloat16>) return Family::bfloat;
  else if constexpr (std::is_signed_v<T> || std::is_enum_v<T>) return Family::integer;
  else return std::is_unsigned_v<T> ? Family::natural : Family::structure;
}

// Holds one argument for the length of the call.
template <typename T> struct Argument {
  static_assert(std::is_trivially_copyable_v<T>, "run_function can't pass a parameter of this type");
  T value;
  explicit Argument(int index) { ask("argument", index, Manner::value, family_of<T>(), sizeof(T), &value); }
};

template <typename T> struct Argument<T*> {
  using Target = std::conditional_t<std::is_void_v<T> || std::is_same_v<T, CUstream_st>, char, std::remove_cv_t<T>>;
  T* value;
  explicit Argument(int index) { ask("argument", index, Manner::pointer, family_of<Target>(), sizeof(Target), &value); }
};

template <typename T> struct Argument<std::optional<T>> {
  std::optional<T> value;
  explicit Argument(int index) {
    if (ask("argument", index, Manner::optional)) value = Argument<T>(index).value;
  }
};

template <typename Sequence, Manner MANNER> struct SequenceArgument {
  using Item = typename Sequence::value_type;
  Sequence value;
  explicit SequenceArgument(int index) {
    value.resize(ask("argument", index, MANNER, Family::integer, sizeof(Item)) / sizeof(Item));
    ask("argument", index, MANNER, Family::integer, sizeof(Item), value.data());
  }
};
template <> struct Argument<std::string> : SequenceArgument<std::string, Manner::text> {
  using SequenceArgument::SequenceArgument;
};
template <> struct Argument<std::vector<int64_t>> : SequenceArgument<std::vector<int64_t>, Manner::integers> {
  using SequenceArgument::SequenceArgument;
};

#ifdef HALOTILE_TORCH
template <> struct Argument<at::IntArrayRef> : SequenceArgument<at::IntArrayRef, Manner::integers> {
  using SequenceArgument::SequenceArgument;
};
template <> struct Argument<at::Tensor> {
  at::Tensor value;
  explicit Argument(int index) {
    Layout layout;
    ask("argument", index, Manner::tensor, 0, 0, &layout);
    value = at::Tensor(layout);
  }
};
inline void hand_back(const at::Tensor& tensor) { ask("result_tensor", tensor.defined() ? &tensor.raw() : nullptr); }
#endif

template <typename T> std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>> hand_back(T value) {
  ask("result_value", family_of<T>(), sizeof(T), &value);
}
template <typename T> void hand_back(const std::vector<T>& items) {
  for (const T& item : items) hand_back(item);
  ask("result_group", items.size(), false);
}
template <typename... T> void hand_back(const std::tuple<T...>& items) {
  std::apply([](const T&... item) { (hand_back(item), ...); }, items);
  ask("result_group", sizeof...(T), true);
}

template <typename Result, typename... Parameters> void call(Result (*function)(Parameters...)) {
  ask("arity", sizeof...(Parameters));
  [[maybe_unused]] int index = 0;
  std::tuple<Argument<std::decay_t<Parameters>>...> held{Argument<std::decay_t<Parameters>>(index++)...};
  const auto invoke = [&](auto&... argument) -> Result { return function(static_cast<Parameters>(argument.value)...); };
  try {
    if constexpr (std::is_void_v<Result>) std::apply(invoke, held);
    else hand_back(std::apply(invoke, held));
    ask("returned");
  } catch (const std::exception& error) {
    const std::string message = std::string(error.what()) + " ";
    ask("returned", message.data(), message.size());
  }
}

}  // namespace halotile
