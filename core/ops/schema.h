#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include <tachy/core/custom_op.h>
#include <tachy/core/detail/op.h>

// The meaning of the attributes that ops, passes and back ends share.
namespace tachy::detail {

// X(name, number of arguments). Comparisons give 1 or 0.
// clang-format off
#define TACHY_FUNCTIONS(X) \
  X(copy, 1) X(neg, 1) X(abs, 1) X(sign, 1) X(floor, 1) X(ceil, 1) X(round, 1) X(square, 1) X(sqrt, 1) \
  X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1) X(sin, 1) X(cos, 1) X(tanh, 1) X(erf, 1) X(sigmoid, 1) \
  X(softplus, 1) X(relu, 1) X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(pow, 2) X(minimum, 2) X(maximum, 2) \
  X(equal, 2) X(not_equal, 2) X(less, 2) X(less_equal, 2) X(share, 2) X(relu_grad, 2) X(tanh_grad, 2) \
  X(mul_or_zero, 2) X(sub_or_zero, 2) X(where, 3) X(clamp, 3) X(lerp, 3)
// clang-format on

/// The functions of elementwise ops. Three serve gradients: share(a, b) is 1, 0.5 or 0 as a is below, at or
/// above b, and relu_grad(g, y) and tanh_grad(g, y) are g times the slope where the function gave y. Two
/// take limits: mul_or_zero() gives 0 for 0 times an infinity, and sub_or_zero() for infinity less infinity.
enum class Fn : uint8_t {
#define TACHY_ENUMERATOR(name, arity) name,
  TACHY_FUNCTIONS(TACHY_ENUMERATOR)
#undef TACHY_ENUMERATOR
};

struct FnInfo {
  std::string_view name;
  int arity;
};

inline constexpr FnInfo kFunctions[] = {
#define TACHY_INFO(name, arity) {#name, arity},
    TACHY_FUNCTIONS(TACHY_INFO)
#undef TACHY_INFO
};

constexpr const FnInfo& info(Fn fn) { return kFunctions[static_cast<size_t>(fn)]; }

/// An argument below the op's number of inputs is that input; the numbers after those are earlier terms.
struct Term {
  Fn fn;
  std::array<int, 3> args;
};

/// What an elementwise op computes: its last term. All operands have the shape of the output.
struct Formula {
  static constexpr size_t kMaxTerms = 16;
  static constexpr size_t kMaxInputs = 12;

  std::vector<Term> terms;

  /// One function of the inputs in order.
  static Formula single(Fn fn) { return {{{fn, {0, 1, 2}}}}; }
  static Formula from(const Attrs& attrs);
  Attrs attrs() const;
};

/// "elementwise_batch" has a vector of these as its payload. Each takes the next inputs and the next output.
struct BatchPart {
  Formula formula;
  size_t input_count;
};

/// What "matmul" does to its product, in this order. Each tensor it needs is one more input after the
/// factors.
struct Epilogue {
  /// Adds a dense vector to each row.
  bool bias = false;
  /// Adds a dense matrix.
  bool addend = false;
  /// copy, relu or tanh; or relu_grad or tanh_grad, with a dense matrix as y.
  Fn activation = Fn::copy;

  static Epilogue from(const Attrs& attrs);
  Attrs attrs() const;
};

/// "adam_update" reads the step count, the learning rate and then each gradient. It updates a parameter and
/// its two moments per gradient.
struct AdamAttrs {
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
  /// Decay the weights, as AdamW does, and not the gradient.
  bool decoupled;

  static AdamAttrs from(const Attrs& attrs);
  Attrs attrs() const;
};

/// "sgd_update", which only a GPU has, reads the same as "adam_update". It updates a parameter and, if there
/// is momentum, its velocity per gradient.
struct SgdAttrs {
  double momentum;
  double weight_decay;
  bool nesterov;

  static SgdAttrs from(const Attrs& attrs) { return {attrs.reals[0], attrs.reals[1], attrs.ints[0] != 0}; }
  Attrs attrs() const { return {{nesterov}, {momentum, weight_decay}}; }
};

inline bool is_update(const OpDef& op) { return op.name == "adam_update" || op.name == "sgd_update"; }

/// The error of "whole_exponent", which copies int64 values that must not be negative.
[[noreturn]] void refuse_exponent(int64_t exponent);

/// The payload of "host_kernel".
struct HostKernel {
  std::string name;
  HostFunction function;
};

/// The op's name with whatever is fused into it, such as "matmul+bias+relu" or "exp(sub(#0, #1))".
std::string label(const OpDef& op, const Attrs& attrs, size_t input_count);

}  // namespace tachy::detail
