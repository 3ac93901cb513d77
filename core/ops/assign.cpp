// Writing into a tensor's memory.

#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// Whether the tensor's memory is reachable only through this handle and its own history.
bool is_only_handle_to_memory(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = impl_of(tensor).storage;
  if (storage->sharing) return false;
  int64_t holders = 0;
  for (const Tensor* next = &tensor; next != nullptr && impl_of(*next).storage == storage;) {
    const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(*next);
    if (impl.use_count() > (impl->is_pooled ? 2 : 1) || impl->node.use_count() > 1) return false;
    ++holders;
    if (!impl->node) break;
    holders += std::ranges::count(impl->node->outputs, storage, &Node::Output::storage);
    next = impl->node->inputs.empty() ? nullptr : &impl->node->inputs.front();
  }
  return holders == storage.use_count();
}

/// `x`, or a copy if a write to `target` could change it.
Tensor unaliased(const Tensor& target, const Tensor& x) {
  return may_overlap(*impl_of(x).storage, *impl_of(target).storage) ? clone(x) : x;
}

/// `value` as a tensor that can be broadcast to `shape` and written into `target`.
Tensor source_for(std::string_view caller, const Tensor& target, const Operand& value, const Shape& shape) {
  const Tensor* given = TensorAccess::tensor(value);
  const Tensor source = given != nullptr ? *given : as_tensor(value, target.dtype(), target.device());
  if (common_shape(source.shape(), shape) != shape)
    refuse("{}: shape {} does not broadcast to {}", caller, to_string(source.shape()), to_string(shape));
  if (layout_of(target).is_broadcast())
    refuse("{}: the target is a broadcast view; clone() it first", caller);
  return unaliased(target, target.dtype() == DType::boolean ? source.to(DType::boolean) : source);
}

}  // namespace

/// The inputs of put are a vector of indices, and a slice of values for each, in the target's type.
const OpDef detail::ops::put{"put", kWrites};

void detail::check_write_is_kept(std::string_view caller, const Tensor& temporary) {
  if (!is_only_handle_to_memory(temporary)) return;
  refuse(
      "{}: the target is a temporary copy, so the write would be lost; write to a named tensor or a view of "
      "one, or by index with put(x, index, values)",
      caller);
}

void Tensor::refuse_lost_write(const char* caller) const { check_write_is_kept(caller, *this); }

void Tensor::assign(const Operand& value) const& {
  const NoGrad no_history;
  copy_into(*this, broadcast_to(source_for("assign", *this, value, shape()), shape()));
}

void Tensor::assign(const Operand& value) const&& {
  refuse_lost_write("assign");
  assign(value);
}

void put(Tensor x, const Tensor& index, const Operand& values, int axis) {
  check_write_is_kept("put", x);
  axis = checked_axis("put", axis, x.shape());
  check_index_type("put", index);
  Shape shape = x.shape();
  shape.erase(axis);
  for (int i = 0; i < index.rank(); ++i) shape.insert(axis + i, index.size(i));
  const NoGrad no_history;
  const Tensor source = broadcast_to(source_for("put", x, values, shape).to(x.dtype()), shape);
  if (source.numel() == 0) return;
  if (x.numel() == 0) refuse_index("put: every index is out of range for an axis of size 0");
  shape = x.shape();
  shape[axis] = index.numel();
  apply_in_place(ops::put, {flatten(unaliased(x, index)), reshape(source, shape)}, AxisAttrs{axis}, {x});
}

}  // namespace tachy
