#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tachy/core/custom_op.h>
#include <tachy/core/detail/op.h>
#include <tachy/core/ops/formula.h>

// The ops that have a kernel on some back end, and their attributes. An op that exists only as a
// decomposition need not appear here.
namespace tachy::detail {

// The primitives. Every back end has a kernel for each of these, and one for elementwise formulas.
// clang-format off
#define TACHY_PRIMITIVES(X) \
  X(fill) X(range) X(sum) X(max) X(min) X(argmax) X(argmin) X(cumsum) X(concatenate) X(gather) X(scatter_add) \
  X(put) X(matmul) X(conv2d) X(conv2d_input_grad) X(conv2d_weight_grad) X(max_pool_index) X(uniform) X(normal) \
  X(integers) X(split_state) X(adam_update) X(sum_over_ranks) X(host_kernel)

// Ops with a decomposition, for which a back end may have a faster kernel.
#define TACHY_COMPOSITES(X) \
  X(mean) X(mean_square) X(take) X(one_hot) X(unslice) X(whole_exponent) X(softmax) X(log_softmax) \
  X(cross_entropy) X(norm) X(norm_grad) X(channel_moments) X(avg_pool2d) X(avg_unpool2d) X(crop_and_flip) \
  X(sgd_update) X(argsort)
// clang-format on

namespace ops {
#define TACHY_DECLARE(name) extern const OpDef name;
TACHY_PRIMITIVES(TACHY_DECLARE)
TACHY_COMPOSITES(TACHY_DECLARE)
#undef TACHY_DECLARE
}  // namespace ops

/// The attributes of concatenate, split, gather, scatter_add, take, put, flip and the softmax family.
struct AxisAttrs {
  bool operator==(const AxisAttrs&) const = default;
  std::string label(std::string_view op) const;

  int axis;
};

inline int axis_of(const Attrs& attrs) { return attrs.as<AxisAttrs>().axis; }

/// fill writes `integer` if there is one, and else `real`.
struct FillAttrs {
  bool operator==(const FillAttrs&) const = default;
  std::string label(std::string_view op) const;

  std::optional<int64_t> integer;
  ExactDouble real;
};

/// Element i of range is first + i * step.
struct RangeAttrs {
  bool operator==(const RangeAttrs&) const = default;
  std::string label(std::string_view op) const;

  ExactDouble first;
  ExactDouble step;
};

struct ReduceAttrs {
  bool operator==(const ReduceAttrs&) const = default;
  std::string label(std::string_view op) const;

  std::vector<int64_t> axes;
  /// The divisor of the sum in mean and mean_square.
  std::optional<double> divisor = std::nullopt;
};

struct CumsumAttrs {
  bool operator==(const CumsumAttrs&) const = default;

  int axis;
  bool reverse = false;
};

/// unslice, the gradient of a slice, writes its input at these positions of an output of zeros.
struct SliceAttrs {
  bool operator==(const SliceAttrs&) const = default;
  std::string label(std::string_view op) const;

  int axis;
  int64_t start;
  int64_t stop;
  int64_t step;
};

/// The steps that are fused into a matmul, in this order. Each tensor that a step needs is one more input.
struct Epilogue {
  bool operator==(const Epilogue&) const = default;
  std::string label(std::string_view op) const;

  /// Adds a dense vector to each row.
  bool bias = false;
  /// Adds a dense matrix.
  bool addend = false;
  /// copy (none), relu or tanh; or relu_grad or tanh_grad, which read the activation's dense output.
  Fn activation = Fn::copy;
};

/// adam_update writes each parameter and its two moments.
struct AdamAttrs {
  bool operator==(const AdamAttrs&) const = default;
  std::string label(std::string_view op) const;

  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
  /// Whether weight decay shrinks the weights, as in AdamW, instead of being added to the gradient.
  bool decoupled;
};

/// sgd_update writes each parameter and, if there is momentum, its velocity.
struct SgdAttrs {
  bool operator==(const SgdAttrs&) const = default;

  double momentum;
  double weight_decay;
  bool nesterov;
};

struct HostKernelAttrs {
  /// Functions cannot be compared, so a new recording counts as the same if it has the same name.
  bool operator==(const HostKernelAttrs& other) const { return name == other.name; }
  std::string label(std::string_view /*op*/) const { return name; }

  std::string name;
  HostFunction function;
};

/// Throws the error of whole_exponent, the op that copies int64 exponents and checks that none is negative.
[[noreturn]] void refuse_exponent(int64_t exponent);

}  // namespace tachy::detail
