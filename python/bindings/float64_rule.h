#pragma once

#include <tachy/core/detail/tensor_impl.h>

#include "casters.h"

// NumPy makes float64 by default, which must not turn a float32 network into a float64 one. So a float64
// array, and whatever is computed from such arrays alone, is weakly typed, as in JAX: it takes the type of
// the floating-point tensors that it meets. Any other float64 tensor is an error where it meets a narrower
// parameter.
namespace tachy::python {

/// Calls `visit` on each tensor in an argument or a result.
template <class T, class Visit>
void for_each_tensor(T& value, const Visit& visit) {
  if constexpr (std::is_same_v<T, Tensor>) {
    if (value.defined()) visit(value);
  } else if constexpr (std::is_same_v<T, Operand>) {
    if (const Tensor* tensor = detail::TensorAccess::tensor(value)) visit(const_cast<Tensor&>(*tensor));
  } else if constexpr (std::is_same_v<T, std::optional<Tensor>>) {
    if (value) visit(*value);
  } else if constexpr (std::is_same_v<T, std::vector<Tensor>>) {
    for (Tensor& tensor : value) visit(tensor);
  } else if constexpr (std::is_same_v<T, std::pair<Tensor, Tensor>>) {
    visit(value.first);
    visit(value.second);
  }
}

class Float64Rule {
 public:
  /// Converts the weakly typed tensors among `arguments` in place, or throws. For a layer, list a handle to
  /// its weight among them: `const Float64Rule rule(x, weight);`.
  template <class... Arguments>
  explicit Float64Rule(Arguments&... arguments) {
    (for_each_tensor(arguments, [&](const Tensor& x) { note(x); }), ...);
    if (narrow_ && (has_weak_ || has_float64_))
      (for_each_tensor(arguments, [&](Tensor& x) { apply(x); }), ...);
  }

  /// Marks a result as weakly typed if it is float64 only because of weakly typed arguments.
  template <class Result>
  Result marked(Result result) const {
    if (has_weak_ && !has_float64_) for_each_tensor(result, mark);
    return result;
  }

 private:
  void note(const Tensor& x);
  void apply(Tensor& x) const;
  static void mark(const Tensor& x);

  /// The widest floating-point type below float64 among the arguments.
  std::optional<DType> narrow_;
  bool has_weak_ = false;
  /// Whether an argument is float64 and not weakly typed.
  bool has_float64_ = false;
};

/// Wraps a function, to be bound, in the Float64Rule. A lambda needs a `+` before it.
template <class Result, class... Args>
auto op(Result (*function)(Args...)) {
  return [function](std::decay_t<Args>... args) {
    const Float64Rule rule(args...);
    return rule.marked(function(std::move(args)...));
  };
}

}  // namespace tachy::python
