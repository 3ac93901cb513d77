#pragma once

#include <initializer_list>

#include <tachy/core/ops/schema.h>
#include <tachy/core/tensor.h>

namespace tachy::detail {

/// How an elementwise op chooses its types, starting from the common type of its operands.
enum class Typing : uint8_t {
  /// Keeps the common type.
  same,
  /// Counts bools as int64.
  arithmetic,
  /// Takes integers as float32.
  real,
  /// Gives bool.
  comparison,
  /// Keeps the common type of all but the first operand, a condition.
  selection,
};

struct ElementwiseOp : OpDef {
  constexpr ElementwiseOp(Fn function, Typing rule, Gradients (*derivative)(const GradContext&) = nullptr)
      : OpDef{info(function).name, kElementwise, derivative}, fn(function), typing(rule) {}

  /// Converts and broadcasts the operands first, so a gradient function sees one shape and one type.
  Tensor operator()(std::initializer_list<Operand> operands) const;

  Fn fn;
  Typing typing;
};

}  // namespace tachy::detail
