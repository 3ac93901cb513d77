// The classes tachy.DType and tachy.Tensor: attributes, and conversions to other types.

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>

#include "arrays.h"
#include "casters.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

/// Whether `data` is, or holds, a tensor or an array of float64. Python's floats have no type of their own.
bool holds_float64(nb::handle data) {
  if (const Tensor* tensor = tensor_in(data)) return tensor->dtype() == DType::float64;
  if (PyFloat_CheckExact(data.ptr())) return false;
  if (is_array(data)) return copy_of_array(data).dtype() == DType::float64;
  if (PySequence_Check(data.ptr()) == 0) return false;
  for (const nb::handle item : nb::tuple(data)) {
    if (holds_float64(item)) return true;
  }
  return false;
}

Tensor new_tensor(nb::handle data, std::optional<DType> dtype, std::optional<Device> device) {
  const NoGrad no_history;
  Tensor copy = is_array(data) ? copy_of_array(data) : clone(Convert<Tensor>::from(data));
  if (!dtype && copy.dtype() == DType::float64 && !is_array(data) && !holds_float64(data))
    dtype = DType::float32;
  return detach(copy.to(dtype.value_or(copy.dtype())).to(device.value_or(copy.device())));
}

/// An explicit conversion, whose result is never weakly typed.
Tensor converted_to(const Tensor& x, DType dtype) {
  return detail::impl_of(x).is_weakly_typed && dtype == x.dtype() ? clone(x) : x.to(dtype);
}

Tensor moved_to(const Tensor& x, Device device) {
  Tensor result = x.to(device);
  detail::impl_of(result).is_weakly_typed = detail::impl_of(x).is_weakly_typed;
  return result;
}

void require_one_value(const Tensor& x, std::string_view what) {
  require_values(what);
  if (x.numel() != 1)
    detail::refuse("{} needs a tensor of one element, not of shape {}", what, to_string(x.shape()));
}

nb::object item_of(const Tensor& x, std::string_view what) {
  require_one_value(x, what);
  if (is_floating(x.dtype())) return nb::float_(x.item<double>());
  if (x.dtype() == DType::boolean) return nb::bool_(x.item<bool>());
  return nb::int_(x.item<int64_t>());
}

nb::object array_of(const Tensor& x, std::string_view what) {
  require_values(what);
  return to_array(x);
}

void bind_dtype(nb::module_& module) {
  const auto name = [](const DTypeObject& self) { return std::string(to_string(self.dtype)); };
  nb::class_<DTypeObject>(module, "DType", "The type of a tensor's elements, such as tachy.float32.")
      .def_prop_ro("name", name, "The name, such as \"float32\".")
      .def_prop_ro(
          "itemsize", [](const DTypeObject& self) { return size_of(self.dtype); }, "Bytes per element.")
      .def_prop_ro("is_floating", [](const DTypeObject& self) { return is_floating(self.dtype); })
      .def_prop_ro(
          "dtype", [name](const DTypeObject& self) { return numpy().attr("dtype")(name(self)); },
          "NumPy's type of the same name, by which NumPy accepts this one.")
      .def("__repr__", [name](const DTypeObject& self) { return "tachy." + name(self); })
      .def("__reduce__", name);
  for (const DType dtype : kAllTypes) module.attr(std::string(to_string(dtype)).c_str()) = dtype;
  module.attr("boolean") = DType::boolean;  // its name in C++
}

void bind_attributes(nb::class_<TensorObject>& type) {
  type.def_prop_ro(
          "shape", [](const Tensor& x) { return x.shape(); }, "The size of each axis.")
      .def_prop_ro(
          "strides", [](const Tensor& x) { return x.strides(); }, "The strides, in elements.")
      .def_prop_ro(
          "ndim", [](const Tensor& x) { return x.rank(); }, "The number of axes.")
      .def_prop_ro(
          "dtype", [](const Tensor& x) { return x.dtype(); }, "The type of the elements.")
      .def_prop_ro(
          "device", [](const Tensor& x) { return x.device(); }, "\"cpu\" or \"cuda:N\".")
      .def(
          "rank", [](const Tensor& x) { return x.rank(); }, "The number of axes.")
      .def(
          "numel", [](const Tensor& x) { return x.numel(); }, "The number of elements.")
      .def(
          "size", [](const Tensor& x, int axis) { return x.size(axis); }, "axis"_a, "The size of one axis.")
      .def(
          "is_contiguous", [](const Tensor& x) { return x.is_contiguous(); },
          "Whether the elements are in row-major order, without gaps.")
      .def("__len__",
           [](const Tensor& x) {
             if (x.rank() == 0) throw nb::type_error("len() of a tensor that has no axes");
             return x.size(0);
           })
      .def("__hash__", [](nb::handle self) { return reinterpret_cast<intptr_t>(self.ptr()) / 16; })
      .def("__repr__", [](const Tensor& x) { return to_string(x); });
}

void bind_conversions(nb::class_<TensorObject>& type) {
  type.def(
          "to",
          [](const Tensor& x, nb::typed<nb::handle, DType> target) {
            return names_device(target) ? moved_to(x, Convert<Device>::from(target))
                                        : converted_to(x, Convert<DType>::from(target));
          },
          "target"_a, "A copy with another type or on another device, or this tensor if that is unchanged.")
      .def(
          "item", [](const Tensor& x) { return item_of(x, "item()"); },
          nb::sig("def item(self) -> typing.Any"),
          "The value of a tensor with one element, as a Python number.")
      .def(
          "numpy", [](const Tensor& x) { return array_of(x, "numpy()"); },
          nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
          "A copy as a NumPy array. bfloat16 becomes float32.")
      .def(
          "tolist", [](const Tensor& x) { return array_of(x, "tolist()").attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"), "The values as nested lists.")
      .def(
          "__array__",
          [](nb::handle self, nb::handle dtype, std::optional<bool> copy) {
            require_values("a conversion to a NumPy array");
            const nb::object array =
                copy == false ? numpy().attr("from_dlpack")(self) : to_array(Convert<Tensor>::from(self));
            return copy == false ? numpy().attr("asarray")(array, dtype, "copy"_a = false)
                                 : numpy().attr("asarray")(array, dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: typing.Any = None, copy: builtins.bool | None = None) -> "
                  "numpy.typing.NDArray[typing.Any]"))
      .def("__dlpack__",
           [](const Tensor& x, const nb::kwargs& options) {
             require_values("DLPack");
             const bool copies = options.attr("pop")("copy", nb::none()).is(nb::bool_(true));
             options.attr("pop")("stream", nb::none());  // to_dlpack() waits for the device
             return to_dlpack(copies ? clone(x) : x).attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__",
           [](const Tensor& x) {
             return std::pair(is_gpu(x.device()) ? nb::device::cuda::value : nb::device::cpu::value,
                              x.device().index);
           })
      .def("__bool__",
           [](const Tensor& x) {
             require_one_value(x, "a branch on a tensor (`if`, `while`, `and`, `or` or `not`)");
             return x.item<double>() != 0;
           })
      .def("__float__", [](const Tensor& x) { return nb::float_(item_of(x, "float()")); })
      .def("__int__", [](const Tensor& x) { return nb::int_(item_of(x, "int()")); })
      .def("__index__",
           [](const Tensor& x) {
             if (is_floating(x.dtype()) || x.dtype() == DType::boolean || x.rank() != 0)
               throw nb::type_error("only an integer tensor with no axes is an index");
             require_values("the use of a tensor as an int");
             return x.item<int64_t>();
           })
      .def("__format__",
           [](const Tensor& x, const nb::str& format) {
             if (nb::len(format) == 0) return nb::str(to_string(x).c_str());
             return nb::str(item_of(x, "formatting as a number").attr("__format__")(format));
           })
      .def("__reduce__",
           [](const Tensor& x) {
             return nb::make_tuple(nb::module_::import_("tachy._core").attr("Tensor"),
                                   nb::make_tuple(array_of(x, "pickle"), x.dtype(), x.device()));
           })
      .def("__deepcopy__", [](const Tensor& x, nb::handle /*memo*/) { return detach(clone(x)); });
}

}  // namespace

void bind_tensor(nb::module_& module) {
  bind_dtype(module);
  nb::class_<TensorObject> type(
      module, "Tensor", nb::is_weak_referenceable(),
      "An array of numbers, and the history of how it was computed. Operators and indexing are NumPy's.");
  type.def(
      "__init__",
      [](TensorObject* self, nb::handle data, std::optional<DType> dtype, std::optional<Device> device) {
        new (self) TensorObject(new_tensor(data, dtype, device));
      },
      "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(), "The same as tachy.tensor().");
  bind_attributes(type);
  bind_conversions(type);
  type.def(
      "assign",
      [](nb::handle self, const Operand& value) {
        const Tensor* target = tensor_in(self);
        if (target == nullptr) refuse_type("a tensor", self);
        is_temporary(self) ? static_cast<const Tensor&&>(*target).assign(value) : target->assign(value);
      },
      "value"_a,
      "Overwrites the elements with `value`, broadcast and converted. No gradient flows through it.");

  module.def(
      "tensor", new_tensor, "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
      "A copy of an array, a tensor, a number or nested lists, without history.\n\n"
      "It keeps the type of an array, except that float16 becomes float32, and integers other than uint8 "
      "become int64. Python's floats become float32.");
  module.def(
      "from_dlpack",
      [](nb::handle x) {
        forbid_in_compile(
            "from_dlpack() cannot be called; call it outside, or pass the array as an argument");
        return from_dlpack(x);
      },
      "x"_a,
      "A tensor that shares the memory of another library's array on the CPU.\n\n"
      "An array that is read-only, has a negative stride or has a type that tachy lacks is copied.");
}

}  // namespace tachy::python
