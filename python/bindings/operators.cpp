// Python's operators on tachy.Tensor.

#include <tachy/core/detail/fail.h>
#include <tachy/core/indexing.h>
#include <tachy/core/ops.h>

#include "float64_rule.h"

namespace tachy::python {
namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);

Tensor tensor_of_operand(const Operand& x) {
  const Tensor* tensor = detail::TensorAccess::tensor(x);
  return tensor != nullptr ? *tensor : Convert<Tensor>::from(Convert<Operand>::to(x));
}

/// NumPy's `&`, `|`, `^` and `~` work on the bits of integers, which tachy cannot do.
Tensor logical_operand(const Operand& given) {
  Tensor x = tensor_of_operand(given);
  if (x.dtype() != DType::boolean)
    detail::refuse("the operators &, |, ^ and ~ need bool tensors, not {}", to_string(x.dtype()));
  return x;
}

void bind_operator(nb::handle type, const std::string& name, Binary function, bool is_reflected = false) {
  const std::string signature =
      "def " + name + "(self, other: tachy.typing.TensorLike, /) -> tachy._core.Tensor";
  nb::borrow<nb::class_<TensorObject>>(type).def(
      name.c_str(),
      [=](const Tensor& self, nb::handle other) -> nb::object {
        if (!is_operand(other)) return nb::not_implemented();
        Operand a = self;
        Operand b = Convert<Operand>::from(other);
        const Float64Rule rule(a, b);
        return Convert<Tensor>::to(rule.marked(is_reflected ? function(b, a) : function(a, b)));
      },
      nb::is_operator(), nb::sig(signature.c_str()));
}

/// `a += b` and its kin write in place, as `a[...] = a + b` does.
void bind_in_place(nb::handle type, const std::string& name, Binary function) {
  const std::string signature =
      "def " + name + "(self, other: tachy.typing.TensorLike, /) -> typing_extensions.Self";
  const auto update = [=](nb::handle self, Operand other) {
    const Tensor target = Convert<Tensor>::from(self);
    Tensor before = target;
    const Float64Rule rule(before, other);
    // The gradient of a product reads its factors, and the write would overwrite this one.
    const bool is_linear = function == Binary(operator+) || function == Binary(operator-);
    const Tensor after = function(is_linear ? before : clone(before), other);
    const bool fits = is_floating(target.dtype()) || after.dtype() == target.dtype() ||
                      (target.dtype() == DType::uint8 && after.dtype() == DType::int64);
    if (!fits || after.shape() != target.shape()) {
      detail::refuse(
          "an operator in place gives {}{}, which does not fit its {}{} tensor; write a = a + b for a += b",
          to_string(after.dtype()), to_string(after.shape()), to_string(target.dtype()),
          to_string(target.shape()));
    }
    set_item(target, {}, after);
    return nb::borrow(self);
  };
  nb::borrow<nb::class_<TensorObject>>(type).def(name.c_str(), update, nb::sig(signature.c_str()));
}

/// Binds `a + b`, its reflected form and `a += b`, given the name "add".
void bind_arithmetic(nb::handle type, const std::string& name, Binary function) {
  bind_operator(type, "__" + name + "__", function);
  bind_operator(type, "__r" + name + "__", function, true);
  bind_in_place(type, "__i" + name + "__", function);
}

}  // namespace

void bind_operators(nb::module_& module) {
  auto type = nb::borrow<nb::class_<TensorObject>>(module.attr("Tensor"));
  using In = const Operand&;
  bind_arithmetic(type, "add", operator+);
  bind_arithmetic(type, "sub", operator-);
  bind_arithmetic(type, "mul", operator*);
  bind_arithmetic(type, "truediv", operator/);
  bind_arithmetic(type, "floordiv", floor_divide);
  bind_arithmetic(type, "mod", remainder);
  bind_arithmetic(type, "pow", pow);
  bind_arithmetic(type, "matmul",
                  [](In a, In b) { return matmul(tensor_of_operand(a), tensor_of_operand(b)); });
  bind_arithmetic(type, "and", [](In a, In b) { return logical_operand(a) && logical_operand(b); });
  bind_arithmetic(type, "or", [](In a, In b) { return logical_operand(a) || logical_operand(b); });
  bind_arithmetic(type, "xor", [](In a, In b) { return logical_operand(a) != logical_operand(b); });
  bind_operator(type, "__eq__", operator==);
  bind_operator(type, "__ne__", operator!=);
  bind_operator(type, "__lt__", operator<);
  bind_operator(type, "__le__", operator<=);
  bind_operator(type, "__gt__", operator>);
  bind_operator(type, "__ge__", operator>=);
  type.def("__neg__", op(+[](const Tensor& x) { return -x; }))
      .def("__pos__", op(clone))
      .def("__abs__", op(+[](const Tensor& x) { return abs(x); }))
      .def("__invert__", op(+[](const Tensor& x) { return !logical_operand(x); }));
}

}  // namespace tachy::python
