#include "casters.h"

#include <algorithm>
#include <unordered_map>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>

#include "arrays.h"
#include "float64_rule.h"

namespace tachy::python {
namespace {

using detail::refuse;

/// The Python object of each parameter that has one. It is protected by the GIL, and never destroyed.
std::unordered_map<const detail::TensorImpl*, PyObject*>& parameter_objects() {
  static auto* const objects = new std::unordered_map<const detail::TensorImpl*, PyObject*>;
  return *objects;
}

nb::handle tensor_class() {
  static const nb::handle type = nb::type<TensorObject>();
  return type;
}

/// Whether the object is a list, a tuple or another sequence of Python objects, such as a range or a deque.
bool is_nested_data(nb::handle object) {
  PyObject* const raw = object.ptr();
  if (PyList_Check(raw) || PyTuple_Check(raw)) return true;
  return PySequence_Check(raw) != 0 && !PyUnicode_Check(raw) && PyObject_CheckBuffer(raw) == 0 &&
         tensor_in(object) == nullptr &&
         nb::isinstance(object, nb::module_::import_("collections.abc").attr("Sequence"));
}

bool holds_tensor(nb::handle object, int depth = 0) {
  if (!is_nested_data(object)) return tensor_in(object) != nullptr;
  if (depth == Shape::kMaxRank) refuse("a tensor has at most {} axes, and this list has more", depth);
  for (const nb::handle item : nb::tuple(object)) {
    if (holds_tensor(item, depth + 1)) return true;
  }
  return false;
}

int64_t integer_from(nb::handle object) {
  if (PyBool_Check(object.ptr()) || PyIndex_Check(object.ptr()) == 0) refuse_type("an integer", object);
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  if (overflow != 0) refuse("an integer does not fit in int64");
  return value;
}

void forget_parameter(const TensorObject& object) {
  const auto& impl = detail::TensorAccess::pointer(object.tensor);
  if (!impl || !impl->is_parameter) return;
  const auto found = parameter_objects().find(impl.get());
  if (found != parameter_objects().end() && nb::inst_ptr<TensorObject>(found->second) == &object)
    parameter_objects().erase(found);
}

}  // namespace

TensorObject::~TensorObject() { forget_parameter(*this); }

void hold_parameter(nb::handle object, const Tensor& parameter) {
  TensorObject& held = *nb::inst_ptr<TensorObject>(object);
  forget_parameter(held);
  held.tensor = parameter;
  parameter_objects()[&detail::impl_of(parameter)] = object.ptr();
}

bool names_device(nb::handle target) {
  if (!PyUnicode_Check(target.ptr())) return false;
  const std::string name = text_from(target);
  return name != "bool" && name.find("float") == std::string::npos && name.find("int") == std::string::npos;
}

const Tensor* tensor_in(nb::handle object) {
  auto* const type = reinterpret_cast<PyTypeObject*>(tensor_class().ptr());
  if (PyObject_TypeCheck(object.ptr(), type) == 0) return nullptr;
  if (!nb::inst_ready(object)) throw nb::type_error("a Tensor was made without calling its __init__()");
  return &nb::inst_ptr<TensorObject>(object)->tensor;
}

bool is_operand(nb::handle object) {
  return tensor_in(object) != nullptr || PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) ||
         is_array(object) || is_nested_data(object);
}

bool is_temporary(nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object.ptr()) != 0;
#else
  return Py_REFCNT(object.ptr()) == 1;
#endif
}

void refuse_type(std::string_view wanted, nb::handle object) {
  throw nb::type_error(fmt::format("expected {}, not {}", wanted, Py_TYPE(object.ptr())->tp_name).c_str());
}

std::string user_line() {
  for (auto frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); frame && !frame.is_none();
       frame = frame.attr("f_back")) {
    const nb::str module(frame.attr("f_globals").attr("get")("__name__"));
    if (std::string_view(module.c_str()).starts_with("tachy.")) continue;
    const nb::bytes file(
        frame.attr("f_code").attr("co_filename").attr("encode")("utf-8", "backslashreplace"));
    return fmt::format("{}:{}", file.c_str(), nb::repr(frame.attr("f_lineno")).c_str());
  }
  return "an unknown line";
}

void require_values(std::string_view what) {
  if (detail::Recorder::current() == nullptr) return;
  refuse(
      "{}: {} needs the values of a tensor, and a function that is being compiled has none, since a replay "
      "runs no Python; choose with tachy.where(), or return the tensor and read it outside",
      user_line(), what);
}

Tensor Convert<Tensor>::from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  if (!is_operand(object)) refuse_type("a tensor, an array or a number", object);
  // NumPy would read the tensors in a list as constants, and their gradients would be lost.
  if (holds_tensor(object)) return op(stack)(Convert<std::vector<Tensor>>::from(object), 0);
  return operand_from_array(object);
}

nb::object Convert<Tensor>::to(const Tensor& value) {
  if (!value.defined()) return nb::none();
  const detail::TensorImpl& impl = detail::impl_of(value);
  if (impl.is_parameter) {
    if (const auto found = parameter_objects().find(&impl); found != parameter_objects().end())
      return nb::borrow(found->second);
  }
  if (detail::Storage& storage = *impl.storage; storage.recording != 0 && !storage.made_at)
    storage.made_at = std::make_unique<std::string>(user_line());
  nb::object object = nb::inst_alloc(tensor_class());
  new (nb::inst_ptr<TensorObject>(object)) TensorObject(value);
  nb::inst_mark_ready(object);
  if (impl.is_parameter) parameter_objects()[&impl] = object.ptr();
  return object;
}

Operand Convert<Operand>::from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (PyLong_Check(object.ptr()) && !PyBool_Check(object.ptr())) return integer_from(object);
  return Convert<Tensor>::from(object);
}

nb::object Convert<Operand>::to(const Operand& value) {
  if (const Tensor* tensor = detail::TensorAccess::tensor(value)) return Convert<Tensor>::to(*tensor);
  if (const auto integer = detail::TensorAccess::integer(value)) return nb::int_(*integer);
  return nb::float_(detail::TensorAccess::real(value));
}

Shape Convert<Shape>::from(nb::handle object) {
  const bool has_axes = tensor_in(object) != nullptr || is_array(object)
                            ? !nb::getattr(object, "ndim", nb::none()).equal(nb::int_(0))
                            : PySequence_Check(object.ptr()) != 0 && !PyUnicode_Check(object.ptr());
  if (!has_axes) {
    if (PyIndex_Check(object.ptr()) == 0) refuse_type("an integer or a sequence of integers", object);
    return {integer_from(object)};
  }
  const nb::tuple sizes(object);
  if (sizes.size() > Shape::kMaxRank)
    refuse("a tensor has at most {} axes, not {}", Shape::kMaxRank, sizes.size());
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(integer_from(size));
  return shape;
}

nb::object Convert<Shape>::to(const Shape& value) {
  nb::object sizes = nb::steal(PyTuple_New(value.rank()));
  if (!sizes) throw nb::python_error();
  for (int axis = 0; axis < value.rank(); ++axis)
    PyTuple_SET_ITEM(sizes.ptr(), axis, nb::int_(value[axis]).release().ptr());
  return sizes;
}

Axes Convert<Axes>::from(nb::handle object) {
  return object.is_none() ? Axes() : Axes(Convert<Shape>::from(object));
}

nb::object Convert<Axes>::to(const Axes& value) { return Convert<std::optional<Shape>>::to(value.list()); }

Size2 Convert<Size2>::from(nb::handle object) {
  const Shape sizes = Convert<Shape>::from(object);
  if (sizes.rank() != 1 && sizes.rank() != 2)
    refuse("expected one number or (height, width), not {}", to_string(sizes));
  return {sizes[0], sizes[-1]};
}

nb::object Convert<Size2>::to(const Size2& value) { return nb::make_tuple(value.height, value.width); }

DType Convert<DType>::from(nb::handle object) {
  if (const DTypeObject* own = nullptr; nb::try_cast(object, own) && own != nullptr) return own->dtype;
  const bool is_numpy_type = PyType_Check(object.ptr()) || nb::isinstance(object, numpy().attr("dtype"));
  if (!is_numpy_type && !PyUnicode_Check(object.ptr())) refuse_type("a type such as tachy.float32", object);
  const std::string name = text_from(is_numpy_type ? numpy().attr("dtype")(object).attr("name") : object);
  for (const DType dtype : kAllTypes) {
    if (to_string(dtype) == name) return dtype;
  }
  refuse("there is no type {}; the types are bool, uint8, int64, bfloat16, float32 and float64", name);
}

nb::object Convert<DType>::to(const DType& value) {
  static std::array<nb::handle, kAllTypes.size()> objects;
  nb::handle& object = objects.at(static_cast<size_t>(value));
  if (!object) object = nb::cast(DTypeObject{value}).release();
  return nb::borrow(object);
}

Device Convert<Device>::from(nb::handle object) {
  return object.is_none() ? Device() : parse_device(text_from(object));
}

nb::object Convert<Device>::to(const Device& value) { return nb::cast(to_string(value)); }

ImageLayout Convert<ImageLayout>::from(nb::handle object) { return parse_image_layout(text_from(object)); }

nb::object Convert<ImageLayout>::to(const ImageLayout& value) {
  return nb::str(value == ImageLayout::automatic ? "auto" : value == ImageLayout::nchw ? "nchw" : "nhwc");
}

ConvAlgorithms Convert<ConvAlgorithms>::from(nb::handle object) {
  const auto parse = [](nb::handle name) { return parse_conv_algorithm(text_from(name)); };
  if (PyUnicode_Check(object.ptr())) return parse(object);
  const nb::tuple names = items_of(object);
  if (names.size() != 3) refuse("expected one algorithm or three, not {}", names.size());
  return {parse(names[0]), parse(names[1]), parse(names[2])};
}

nb::object Convert<ConvAlgorithms>::to(const ConvAlgorithms& value) {
  const auto name = [](ConvAlgorithm algorithm) { return std::string(to_string(algorithm)); };
  return nb::make_tuple(name(value.forward), name(value.input_grad), name(value.weight_grad));
}

std::string text_from(nb::handle object) {
  std::string text;
  if (!nb::try_cast(object, text)) refuse_type("a string", object);
  return text;
}

nb::tuple items_of(nb::handle object) {
  if (tensor_in(object) != nullptr || is_array(object) || PyUnicode_Check(object.ptr()) ||
      PyDict_Check(object.ptr()) || !nb::isinstance<nb::iterable>(object)) {
    refuse_type("a list", object);
  }
  return nb::tuple(object);
}

}  // namespace tachy::python
