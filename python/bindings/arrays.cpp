#include "arrays.h"

#include <algorithm>
#include <mutex>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/ops.h>

#include "casters.h"

namespace tachy::python {
namespace {

using detail::Layout;
using detail::refuse;

/// Calls `visit` with a span over `count` elements of a type other than bfloat16.
template <class Visit>
auto with_elements(void* data, size_t count, DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::boolean: return visit(std::span(static_cast<bool*>(data), count));
    case DType::uint8: return visit(std::span(static_cast<uint8_t*>(data), count));
    case DType::int64: return visit(std::span(static_cast<int64_t*>(data), count));
    case DType::float64: return visit(std::span(static_cast<double*>(data), count));
    default: return visit(std::span(static_cast<float*>(data), count));
  }
}

/// The layout of foreign memory, if tachy can use that memory as it is. Strides are in units of `unit` bytes.
template <class Size>
std::optional<Layout> layout_at(const void* data, std::optional<DType> dtype, std::span<const Size> sizes,
                                const Size* strides, int64_t unit) {
  if (sizes.size() > Shape::kMaxRank)
    refuse("a tensor has at most {} axes, and the array has {}", Shape::kMaxRank, sizes.size());
  if (!dtype || reinterpret_cast<uintptr_t>(data) % size_of(*dtype) != 0) return std::nullopt;
  Shape shape;
  for (const Size size : sizes) shape.push_back(size);
  Layout layout = Layout::dense(shape, *dtype);
  const auto element = static_cast<int64_t>(size_of(*dtype));
  for (int axis = 0; axis < shape.rank() && strides != nullptr && shape.numel() > 0; ++axis) {
    if (shape[axis] == 1) continue;
    if (strides[axis] < 0 || strides[axis] * unit % element != 0) return std::nullopt;
    layout.strides[axis] = strides[axis] * unit / element;
  }
  return layout;
}

/// An object's memory, by the buffer protocol. `layout` is empty if it has none that tachy can use.
struct ArrayBuffer {
  explicit ArrayBuffer(nb::handle object) {
    if (PyObject_CheckBuffer(object.ptr()) == 0) return;
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) PyErr_Clear();
  }
  ~ArrayBuffer() { PyBuffer_Release(&view); }
  ArrayBuffer(const ArrayBuffer&) = delete;
  ArrayBuffer& operator=(const ArrayBuffer&) = delete;

  std::optional<DType> dtype() const {
    const std::string_view format = view.format == nullptr ? "" : view.format;
    if (format == "f") return DType::float32;
    if (format == "d") return DType::float64;
    if (format == "B") return DType::uint8;
    if (format == "?") return DType::boolean;
    if ((format == "l" || format == "q") && view.itemsize == 8) return DType::int64;
    return std::nullopt;
  }
  std::optional<Layout> layout() const {
    return layout_at<Py_ssize_t>(view.buf, dtype(), {view.shape, static_cast<size_t>(view.ndim)},
                                 view.strides, 1);
  }

  Py_buffer view{};
};

/// A new, contiguous NumPy array of a type that tachy has.
nb::object converted_array(nb::handle object) {
  const nb::object array = numpy().attr("asarray")(object);
  const nb::object dtype = array.attr("dtype");
  const auto kind = nb::cast<char>(dtype.attr("kind"));
  const auto bytes = nb::cast<int>(dtype.attr("itemsize"));
  if (std::string_view("biuf").find(kind) == std::string_view::npos)
    throw nb::type_error(
        fmt::format("a tensor cannot hold values of type {}", nb::str(dtype).c_str()).c_str());
  if (kind == 'u' && bytes == 8 && nb::len(array.attr("ravel")()) > 0 &&
      array.attr("max")() > nb::int_(INT64_MAX))
    refuse("an integer does not fit in int64");
  const char* name = kind == 'b'                 ? "bool"
                     : kind == 'f'               ? (bytes <= 4 ? "float32" : "float64")
                     : kind == 'u' && bytes == 1 ? "uint8"
                                                 : "int64";
  return array.attr("astype")(name, "C");
}

Tensor weakly_typed(Tensor tensor) {
  detail::impl_of(tensor).is_weakly_typed = tensor.dtype() == DType::float64;
  return tensor;
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  using enum nb::dlpack::dtype_code;
  static constexpr std::array kCodes{Bool, UInt, Int, Bfloat, Float, Float};
  return {static_cast<uint8_t>(kCodes.at(static_cast<size_t>(dtype))),
          static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

/// A tensor on the memory of a DLPack array, if tachy can use it. A write needs `Array` to be writable.
template <class Array>
std::optional<Tensor> adopt_dlpack(nb::handle object) {
  Array array;
  if (!nb::try_cast(object, array, false) || !array.is_valid()) return std::nullopt;
  if (array.device_type() != nb::device::cpu::value)
    refuse("the array is not on the CPU; move it there, and move the tensor back with .to(device)");
  const auto found = std::ranges::find(kAllTypes, array.dtype(), dlpack_type);
  if (found == kAllTypes.end() || array.size() == 0) return std::nullopt;
  void* const data = const_cast<void*>(static_cast<const void*>(array.data()));
  const std::optional<Layout> layout = layout_at<int64_t>(data, *found, {array.shape_ptr(), array.ndim()},
                                                          array.stride_ptr(), size_of(*found));
  if (!layout) return std::nullopt;
  return detail::adopt_memory(data, *layout, {new Array(std::move(array)), delete_with_gil<Array>});
}

}  // namespace

nb::handle numpy() {
  static nb::handle module;  // not initialised here, since an import may release the GIL
  if (!module) module = nb::module_::import_("numpy").release();
  return module;
}

bool is_array(nb::handle object) {
  PyObject* const raw = object.ptr();
  if (PyBytes_Check(raw) || PyUnicode_Check(raw) || PyType_Check(raw)) return false;
  if (PyObject_CheckBuffer(raw) != 0) return true;
  static PyObject* const name = PyUnicode_InternFromString("__array__");
  return tensor_in(object) == nullptr && _PyType_Lookup(Py_TYPE(raw), name) != nullptr;
}

Tensor copy_of_array(nb::handle object) {
  const ArrayBuffer buffer(object);
  if (const std::optional<Layout> layout = buffer.layout(); layout && layout->is_dense()) {
    return with_elements(buffer.view.buf, layout->numel(), layout->dtype,
                         [&](auto values) { return Tensor::from(values, layout->shape); });
  }
  // NumPy has no bfloat16, so PyTorch's tensors cross by DLPack.
  if (buffer.view.obj == nullptr && detail::Recorder::current() == nullptr &&
      nb::hasattr(object, "__dlpack__")) {
    const NoGrad no_history;
    if (const auto shared = adopt_dlpack<nb::ndarray<nb::ro>>(object)) return detach(clone(*shared));
  }
  return copy_of_array(converted_array(object));
}

Tensor operand_from_array(nb::handle object) { return weakly_typed(copy_of_array(object)); }

Tensor borrow(nb::handle object) {
  std::shared_ptr<ArrayBuffer> buffer(new ArrayBuffer(object), delete_with_gil<ArrayBuffer>);
  const std::optional<Layout> layout = buffer->layout();
  if (!layout || buffer->view.readonly != 0 || layout->numel() == 0)
    return weakly_typed(copy_of_array(object));
  void* const data = buffer->view.buf;
  return weakly_typed(detail::adopt_memory(data, *layout, std::move(buffer)));
}

Tensor from_dlpack(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return detach(*tensor);
  if (!nb::hasattr(object, "__dlpack__")) refuse_type("an object with a __dlpack__ method", object);
  if (const auto shared = adopt_dlpack<nb::ndarray<>>(object)) return *shared;
  return copy_of_array(object);
}

nb::object to_dlpack(const Tensor& tensor) {
  void* const data = detail::address_of(tensor);
  detail::share_memory(tensor);
  // A view keeps this memory alive even if Module::to() gives the tensor another.
  const nb::capsule owner(new Tensor(detach(tensor)),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const Device device = tensor.device();
  return nb::ndarray<nb::array_api>(
             data, shape.size(), shape.data(), owner, tensor.strides().begin(), dlpack_type(tensor.dtype()),
             is_gpu(device) ? nb::device::cuda::value : nb::device::cpu::value, device.index)
      .cast();
}

nb::object to_array(const Tensor& tensor) {
  static std::array<nb::handle, kAllTypes.size()> types;
  static nb::handle empty;
  const DType dtype = tensor.dtype() == DType::bfloat16 ? DType::float32 : tensor.dtype();
  nb::handle& type = types.at(static_cast<size_t>(dtype));
  if (!type) {
    empty = nb::object(numpy().attr("empty")).release();
    type = numpy().attr("dtype")(std::string(to_string(dtype))).release();
  }
  nb::object array = empty(tensor.shape(), type);
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_WRITABLE) != 0) throw nb::python_error();
  void* const data = view.buf;
  PyBuffer_Release(&view);
  with_elements(data, tensor.numel(), dtype, [&](auto values) { tensor.copy_to(values); });
  return array;
}

}  // namespace tachy::python
