// Ops whose forward pass, gradient or kernel is Python code.

#include <cstring>

#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>

#include "arrays.h"
#include "callback.h"
#include "float64_rule.h"
#include "topics.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using Tensors = std::vector<Tensor>;

Callback make_callback(nb::handle function) {
  return {new nb::object(nb::borrow(function)), delete_with_gil<nb::object>};
}

/// A list of tensors from a user's function, which may return a single one bare. None is an undefined tensor.
Tensors returned_tensors(nb::handle result) {
  if (tensor_in(result) != nullptr || is_array(result)) return {Convert<Tensor>::from(result)};
  Tensors tensors;
  for (const nb::handle item : items_of(result))
    tensors.push_back(item.is_none() ? Tensor() : Convert<Tensor>::from(item));
  return tensors;
}

Tensors apply_custom_op(const std::string& name, const nb::callable& forward, nb::handle gradient,
                        Tensors inputs) {
  CustomOp op{name, {}, {}};
  // The history keeps a copy of the op, but calls only its gradient, so `forward` need not be kept alive.
  op.forward = [function = nb::handle(forward)](const Tensors& x) { return returned_tensors(function(x)); };
  if (!gradient.is_none()) {
    op.gradient = [function = make_callback(gradient)](const Tensors& x, const Tensors& y,
                                                       const Tensors& grads) {
      const nb::gil_scoped_acquire lock;
      return returned_tensors((*function)(x, y, grads));
    };
  }
  const Float64Rule rule(inputs);
  return rule.marked(op(inputs));
}

template <class Array>
auto bytes_of(Array& array) {
  const auto bytes = [](auto values) {
    if constexpr (std::is_const_v<Array>) {
      return std::as_bytes(values);
    } else {
      return std::as_writable_bytes(values);
    }
  };
  switch (array.dtype()) {
    case DType::boolean: return bytes(array.template values<bool>());
    case DType::uint8: return bytes(array.template values<uint8_t>());
    case DType::int64: return bytes(array.template values<int64_t>());
    case DType::float64: return bytes(array.template values<double>());
    default: return bytes(array.template values<float>());
  }
}

/// Runs a kernel on copies of its operands, which it may keep. Their memory is a bytearray's, which cannot be
/// resized while an array views it.
void run_python_kernel(const std::string& name, nb::handle function, std::span<const HostArray> inputs,
                       std::span<HostArray> outputs) {
  const nb::gil_scoped_acquire lock;
  const auto array_on = [](const nb::bytearray& memory, const HostArray& like) {
    return numpy()
        .attr("frombuffer")(memory, std::string(to_string(like.dtype())))
        .attr("reshape")(like.shape());
  };
  nb::list given;
  for (const HostArray& input : inputs)
    given.append(array_on(nb::bytearray(bytes_of(input).data(), bytes_of(input).size()), input));
  std::vector<nb::bytearray> memories;
  nb::list wanted;
  for (HostArray& output : outputs) {
    memories.emplace_back(nb::handle(&PyByteArray_Type)(bytes_of(output).size()));
    wanted.append(array_on(memories.back(), output));
  }
  const nb::object result = function(nb::tuple(given), nb::tuple(wanted));
  // NumPy's functions return their `out` argument.
  if (!result.is_none() &&
      std::none_of(wanted.begin(), wanted.end(), [&](nb::handle x) { return x.is(result); }))
    detail::refuse(
        "host_kernel: '{}' returned a value; it must fill its outputs, as in outputs[0][...] = value", name);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::span<std::byte> target = bytes_of(outputs[i]);
    std::copy_n(static_cast<const std::byte*>(memories[i].data()),
                std::min(target.size(), memories[i].size()), target.data());
  }
}

Tensors python_host_kernel(const std::string& name, Tensors inputs, const nb::iterable& outputs,
                           const nb::callable& function) {
  std::vector<TensorSpec> specs;
  for (const nb::handle output : outputs) {
    if (!PyTuple_Check(output.ptr()) || nb::len(output) != 2)
      refuse_type("a (shape, dtype) for each output", output);
    specs.push_back({Convert<Shape>::from(output[0]), Convert<DType>::from(output[1])});
    if (specs.back().dtype == DType::bfloat16)
      detail::refuse("host_kernel: '{}' cannot have a bfloat16 output, which NumPy lacks", name);
  }
  for (Tensor& input : inputs) {
    if (input.dtype() == DType::bfloat16) input = input.to(DType::float32);
  }
  const Callback kernel = make_callback(function);
  if (recorded_kernels() != nullptr) recorded_kernels()->push_back(kernel);
  return host_kernel(name, inputs, specs,
                     [name, kernel](std::span<const HostArray> x, std::span<HostArray> y) {
                       run_python_kernel(name, *kernel, x, y);
                     });
}

}  // namespace

void bind_custom_op(nb::module_& module) {
  module.def("apply_custom_op", apply_custom_op, "name"_a, "forward"_a, "gradient"_a.none(), "inputs"_a,
             "Runs a tachy.CustomOp.");
}

void bind_host_kernel(nb::module_& module) {
  module.def("host_kernel", python_host_kernel, "name"_a, "inputs"_a, "outputs"_a, "function"_a,
             "Runs `function(inputs, outputs)` on NumPy arrays, also on every call of a compiled function. "
             "`outputs` has a (shape, dtype) for each result, and the function fills those arrays. It has no "
             "derivative: wrap it in a CustomOp to give it one.");
}

}  // namespace tachy::python
