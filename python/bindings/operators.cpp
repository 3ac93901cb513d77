// Python's operators on tachy.Tensor.

#include <tachy/core/detail/fail.h>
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

/// Binds `a + b` and its reflected form, given the name "add".
void bind_arithmetic(nb::handle type, const std::string& name, Binary function) {
  bind_operator(type, "__" + name + "__", function);
  bind_operator(type, "__r" + name + "__", function, true);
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
