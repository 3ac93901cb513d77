#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <tachy/core/profile.h>
#include <tachy/core/tensor.h>

namespace tachy {

struct CompileOptions {
  /// Record the function again on every call, and throw if the recording differs. This finds the first call
  /// on which a captured C++ value has changed. TACHY_COMPILE=check in the environment turns it on
  /// everywhere, and TACHY_COMPILE=off runs every function eagerly.
  bool check = false;
  /// Time each op of each call, for profile(). TACHY_COMPILE=profile turns it on everywhere and prints the
  /// tables on standard error.
  bool profile = false;
  /// The passes to skip, by their names in compiler_passes().
  std::vector<std::string> disabled_passes = {};
  /// Record again on calls 2, 4, 8 and so on, to notice a captured C++ value that changes. Turn it off only
  /// for a function that captures no such value and needs a constant latency.
  bool recheck = true;
};

/// The optimisations of compile() on that device, in the order in which they run.
std::vector<std::string> compiler_passes(Device device = {});

/// Throws "inside compile(), ..., <what>" if this thread is recording. Call it from code that has a side
/// effect, or reads a host value, which a replay would miss.
void forbid_in_compile(std::string_view what);

/// A bool that compile() can see, such as a module's train or eval mode: a compiled function that reads one
/// is recorded once for each value. Copies share the value.
class Switch {
 public:
  explicit Switch(bool on = false) : value_(std::make_shared<bool>(on)) {}

  bool on() const;
  void set(bool on) const;

 private:
  std::shared_ptr<bool> value_;
};

namespace detail {

/// The type-erased part of Compiled: arguments and results are flat lists of tensors.
class CompiledCore {
 public:
  using Function = std::function<std::vector<Tensor>(std::span<const Tensor>, std::span<const size_t>)>;

  CompiledCore(Function function, CompileOptions options);
  CompiledCore(CompiledCore&&) noexcept;
  CompiledCore& operator=(CompiledCore&&) noexcept;
  ~CompiledCore();

  /// The tensors of the next call, and the length of each std::vector among its arguments.
  std::vector<Tensor> arguments;
  std::vector<size_t> lengths;

  /// Consumes the arguments. The caller moves the results out.
  std::span<Tensor> call();
  std::string listing() const;
  std::vector<OpProfile> profile() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether T is an array, pair or tuple of nothing but tensors.
template <class T>
constexpr bool is_tensor_tuple() {
  if constexpr (requires { std::tuple_size<T>::value; }) {
    return []<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return (std::is_same_v<std::decay_t<std::tuple_element_t<kIndex, T>>, Tensor> && ...);
    }
    (std::make_index_sequence<std::tuple_size_v<T>>());
  }
  return false;
}

template <class T>
inline constexpr bool kIsTensorList = std::is_same_v<T, std::vector<Tensor>>;

template <class T>
void flatten_into(const T& value, std::vector<Tensor>& tensors) {
  if constexpr (std::is_same_v<T, Tensor>) {
    tensors.push_back(value);
  } else if constexpr (kIsTensorList<T>) {
    tensors.insert(tensors.end(), value.begin(), value.end());
  } else {
    static_assert(
        is_tensor_tuple<T>(),
        "compile(): arguments and results must be Tensor, std::vector<Tensor>, or a std::array, pair or "
        "tuple of Tensor. Pass a number that changes as a tensor.");
    std::apply([&](const std::same_as<Tensor> auto&... each) { (tensors.push_back(each), ...); }, value);
  }
}

/// Takes a T off the front of `tensors`; a vector takes `length` of them.
template <class T>
T unflatten(std::span<Tensor>& tensors, size_t length) {
  const auto next = [&] {
    Tensor first = std::move(tensors.front());
    tensors = tensors.subspan(1);
    return first;
  };
  T value;
  if constexpr (std::is_same_v<T, Tensor>) {
    value = next();
  } else if constexpr (kIsTensorList<T>) {
    value.reserve(length);
    while (value.size() < length) value.push_back(next());
  } else {
    std::apply([&](auto&... each) { ((each = next()), ...); }, value);
  }
  return value;
}

}  // namespace detail

template <class Signature>
class Compiled;

/// A compiled function, as returned by compile(). Only one thread at a time may call it.
template <class Result, class... Args>
class Compiled<Result(Args...)> {
 public:
  explicit Compiled(std::function<Result(Args...)> function, CompileOptions options = {})
      : core_(flattened(std::move(function)), std::move(options)) {}

  /// The results are copies: later calls leave them as they are. They have no history.
  Result operator()(const Args&... args) const {
    (detail::flatten_into(args, core_.arguments), ...);
    (core_.lengths.push_back(length_of(args)), ...);
    [[maybe_unused]] std::span<Tensor> results = core_.call();
    if constexpr (!std::is_void_v<Result>) return detail::unflatten<Result>(results, results.size());
  }

  /// The program of the latest call, with one line per op.
  std::string listing() const { return core_.listing(); }
  /// The ops of the latest call's program, in order.
  std::vector<OpProfile> profile() const { return core_.profile(); }

 private:
  template <class T>
  static size_t length_of(const T& argument) {
    if constexpr (detail::kIsTensorList<T>) return argument.size();
    return 0;
  }

  static detail::CompiledCore::Function flattened(std::function<Result(Args...)> function) {
    return
        [function = std::move(function)](std::span<const Tensor> tensors, std::span<const size_t> lengths) {
          std::vector<Tensor> copies(tensors.begin(), tensors.end());
          [[maybe_unused]] std::span<Tensor> rest(copies);
          [[maybe_unused]] auto length = lengths.begin();
          std::tuple<Args...> args{detail::unflatten<Args>(rest, *length++)...};
          std::vector<Tensor> results;
          if constexpr (std::is_void_v<Result>) {
            std::apply(function, std::move(args));
          } else {
            detail::flatten_into(std::apply(function, std::move(args)), results);
          }
          return results;
        };
  }

  mutable detail::CompiledCore core_;
};

namespace detail {

template <class Result, class... Args>
Compiled<std::decay_t<Result>(std::decay_t<Args>...)> compiled_type(std::function<Result(Args...)>);

}  // namespace detail

/// Compiles `function` by tracing. The first call with each signature (shapes, strides, types, device,
/// precision, Shard, and the Switches that it reads) records its ops, optimises them and runs them once;
/// later calls replay them without allocating.
///
/// A replay sees the current contents of every tensor that the function captures, and repeats its assign()s
/// and random draws. It does not run the C++ again, so it cannot see a captured number, branch or handle
/// change. Therefore calls 2, 4, 8 and so on, and every 4096th, record again and compare. A difference is an
/// error if an earlier call may have used the old value; otherwise the new recording is used, and every later
/// call is compared. What the function captures must live for as long as it is called.
template <class Function>
auto compile(Function function, CompileOptions options = {}) {
  static_assert(
      requires { std::function(function); } && std::is_copy_constructible_v<Function>,
      "compile(): give it a lambda that takes Tensor, by value or const reference and not as auto, and that "
      "captures modules by reference");
  using Type = decltype(detail::compiled_type(std::function(function)));
  return Type(std::move(function), std::move(options));
}

}  // namespace tachy
