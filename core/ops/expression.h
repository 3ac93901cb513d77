#pragma once

#include <vector>

#include <tachy/core/detail/op.h>
#include <tachy/core/ops/formula.h>

namespace tachy::detail {

/// A few elementwise functions that run as one op, so that even eager code passes over memory once. Its
/// tensors must have one shape and one floating type, which the result has too.
class Expression {
 public:
  Expression(Tensor tensor) : leaf_(std::move(tensor)) {}
  Expression(double number) : leaf_(number) {}
  Expression(Fn fn, std::vector<Expression> arguments) : fn_(fn), arguments_(std::move(arguments)) {}

  /// Applies `op`, whose inputs are `first`, and then the other distinct tensors and numbers from left to
  /// right.
  Tensor evaluate(const OpDef& op = kOp, std::initializer_list<Operand> first = {}) const;

  /// The decomposition of such an op: one op for each function.
  static std::vector<Tensor> decompose(const std::vector<Tensor>& inputs, const OpCall& call);

  friend Expression operator-(const Expression& a) { return {Fn::neg, {a}}; }
  friend Expression operator+(const Expression& a, const Expression& b) { return {Fn::add, {a, b}}; }
  friend Expression operator-(const Expression& a, const Expression& b) { return {Fn::sub, {a, b}}; }
  friend Expression operator*(const Expression& a, const Expression& b) { return {Fn::mul, {a, b}}; }
  friend Expression operator/(const Expression& a, const Expression& b) { return {Fn::div, {a, b}}; }

 private:
  /// It has no gradient of its own, so its decomposition is differentiated.
  static const OpDef kOp;

  /// Returns the number of its term, or that of its input as -1, -2 and so on.
  int append_to(std::vector<Term>& terms, std::vector<const Operand*>& leaves) const;

  Operand leaf_ = 0;
  Fn fn_ = Fn::copy;
  std::vector<Expression> arguments_;
};

/// The operand as an input of an elementwise op. A number becomes a tensor on `device`.
Tensor elementwise_input(const Operand& x, DType dtype, Device device, const Shape& shape);

}  // namespace tachy::detail
