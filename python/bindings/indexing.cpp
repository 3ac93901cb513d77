// x[index], x[index] = values, iteration and index_put().

#include <tachy/core/detail/fail.h>
#include <tachy/core/indexing.h>
#include <tachy/core/ops/internal.h>

#include "arrays.h"
#include "float64_rule.h"
#include "topics.h"

namespace tachy::python {
namespace {

int64_t integer_index_from(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  if (overflow != 0) detail::refuse_index("an index does not fit in int64");
  return value;
}

TensorIndex one_index_from(nb::handle object) {
  PyObject* const raw = object.ptr();
  if (PyLong_CheckExact(raw)) return integer_index_from(object);
  if (PySlice_Check(raw)) {
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(raw, &start, &stop, &step) != 0) throw nb::python_error();
    return Slice{start, stop, step};
  }
  if (raw == Py_None) return NewAxis{};
  if (raw == Py_Ellipsis) return Ellipsis{};
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  if (PyBool_Check(raw) || (is_array(object) && !nb::isinstance(object, numpy().attr("integer"))))
    return Convert<Tensor>::from(object);
  if (PyIndex_Check(raw) != 0) return integer_index_from(object);
  if (PySequence_Check(raw) == 0 || PyUnicode_Check(raw) || PyBytes_Check(raw)) {
    detail::refuse_index(
        "an index is an integer, a slice, None, ..., or an array of integers or bools, not {}",
        Py_TYPE(raw)->tp_name);
  }
  const Tensor list = Convert<Tensor>::from(nb::list(object));
  return list.numel() == 0 ? list.to(DType::int64) : list;
}

}  // namespace

/// What stands between the brackets.
struct Subscript {
  std::vector<TensorIndex> indices;
};

template <>
struct Convert<Subscript> {
  static constexpr auto kName = nb::detail::const_name("tachy.typing.IndexLike");
  static Subscript from(nb::handle object) {
    if (!PyTuple_Check(object.ptr())) return {{one_index_from(object)}};
    const auto items = nb::borrow<nb::tuple>(object);
    Subscript subscript;
    subscript.indices.reserve(items.size());
    for (const nb::handle item : items) subscript.indices.push_back(one_index_from(item));
    return subscript;
  }
};

void bind_indexing(nb::module_& module) {
  using namespace nb::literals;
  nb::borrow<nb::class_<TensorObject>>(module.attr("Tensor"))
      .def(
          "__getitem__",
          [](Tensor x, const Subscript& index) {
            const Float64Rule rule(x);
            return rule.marked(get_item(std::move(x), index.indices));
          },
          "index"_a.none(), "NumPy's indexing. Integers and slices with a positive step give a view.")
      .def(
          "__setitem__",
          [](nb::handle self, const Subscript& index, const Operand& values) {
            const Tensor* target = tensor_in(self);
            if (target == nullptr) refuse_type("a tensor", self);
            if (is_temporary(self)) detail::check_write_is_kept("set_item", *target);
            set_item(*target, index.indices, values);
          },
          "index"_a.none(), "values"_a,
          "Writes in place. Gradients flow to `values`, except under no_grad() and into a parameter.")
      .def(
          "__contains__",
          [](nb::handle self, nb::handle value) {
            const nb::object matches = self.attr("__eq__")(value);
            return tensor_in(matches) != nullptr && static_cast<bool>(nb::bool_(matches.attr("any")()));
          },
          "value"_a.none(), "Whether any element equals `value`.")
      .def(
          "__iter__",
          [](nb::handle self) {
            const nb::module_ builtins = nb::module_::import_("builtins");
            return builtins.attr("map")(self.attr("__getitem__"), builtins.attr("range")(nb::len(self)));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[tachy._core.Tensor]"),
          "A view of each entry of the first axis.");

  module.def(
      "index_put",
      [](Tensor x, const Subscript& index, const Operand& values) {
        const Float64Rule rule(x);
        return rule.marked(index_put(x, index.indices, values));
      },
      "x"_a, "indices"_a.none(), "values"_a,
      "A copy of `x` after `x[indices] = values`. Gradients flow to `x` and to `values`.\n\n"
      "`np.s_[1:, 0]` spells indices outside brackets. Of repeated indices the last wins.");
}

}  // namespace tachy::python
