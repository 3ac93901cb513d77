#include <algorithm>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/expression.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {

const OpDef Expression::kOp{"fused", kElementwise, nullptr, decompose};

Tensor elementwise_input(const Operand& x, DType dtype, Device device, const Shape& shape) {
  Tensor input = as_tensor(x, dtype, device);
  if (TensorAccess::tensor(x) == nullptr && Recorder::current() == nullptr) {
    // Nothing else has a number's tensor, so it is broadcast in place, which saves the time of a view.
    Layout& layout = impl_of(input).layout;
    layout.shape = layout.strides = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) layout.strides[axis] = 0;
  }
  return broadcast_to(std::move(input), shape);
}

int Expression::append_to(std::vector<Term>& terms, std::vector<const Operand*>& leaves) const {
  if (arguments_.empty()) {
    const Tensor* own = TensorAccess::tensor(leaf_);
    const auto is_same = [&](const Operand* x) {
      const Tensor* other = TensorAccess::tensor(*x);
      if (own != nullptr && other != nullptr) return &impl_of(*own) == &impl_of(*other);
      return own == other && ExactDouble{TensorAccess::real(*x)} == ExactDouble{TensorAccess::real(leaf_)};
    };
    const auto index = std::ranges::find_if(leaves, is_same) - leaves.begin();
    if (index == std::ssize(leaves)) leaves.push_back(&leaf_);
    return -1 - static_cast<int>(index);
  }
  Term term{fn_, {}};
  for (size_t i = 0; i < arguments_.size(); ++i) term.args[i] = arguments_[i].append_to(terms, leaves);
  const auto index = std::ranges::find(terms, term) - terms.begin();
  if (index == std::ssize(terms)) terms.push_back(term);
  return static_cast<int>(index);
}

Tensor Expression::evaluate(const OpDef& op, std::initializer_list<Operand> first) const {
  Formula formula;
  std::vector<const Operand*> leaves = map_to_vector(first, [](const Operand& x) { return &x; });
  append_to(formula.terms, leaves);
  formula.input_count = leaves.size();
  for (Term& term : formula.terms) {
    for (int& arg : term.args) arg = arg < 0 ? -1 - arg : arg + static_cast<int>(leaves.size());
  }
  const auto tensor_of = [](const Operand* x) { return TensorAccess::tensor(*x); };
  const Tensor& model = *tensor_of(*std::ranges::find_if(leaves, tensor_of));
  const std::vector<Tensor> inputs = map_to_vector(leaves, [&](const Operand* x) {
    return elementwise_input(*x, model.dtype(), model.device(), model.shape());
  });
  return apply(op, inputs, std::move(formula), model.shape(), model.dtype());
}

std::vector<Tensor> Expression::decompose(const std::vector<Tensor>& inputs, const OpCall& call) {
  std::vector<Tensor> x = inputs;
  for (const auto& [fn, args] : call.attrs.as<Formula>().terms) {
    const int arity = info(fn).arity;
    x.push_back(arity == 1   ? elementwise(fn, {x[args[0]]})
                : arity == 2 ? elementwise(fn, {x[args[0]], x[args[1]]})
                             : elementwise(fn, {x[args[0]], x[args[1]], x[args[2]]}));
  }
  return {x.back()};
}

}  // namespace tachy::detail
