#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

// User-defined ops. They work the same eagerly and inside compile().
namespace tachy {

/// An op with a user-defined gradient, like PyTorch's autograd.Function.
struct CustomOp {
  using Tensors = std::vector<Tensor>;

  /// The op's name in error messages.
  std::string name;
  /// Computes the outputs, with the library's ops or host_kernel(). A tensor that it captures is a constant
  /// to grad(), so pass parameters as inputs.
  std::function<Tensors(const Tensors& inputs)> forward;
  /// One gradient per input, given one per output; an undefined Tensor means zero. Written in differentiable
  /// ops, it gives second derivatives too. Without it, differentiating the op is an error.
  std::function<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& output_grads)> gradient;

  Tensors operator()(const Tensors& inputs) const;
};

/// The memory of one operand of a host kernel, contiguous and row-major.
class HostArray {
 public:
  HostArray(void* data, const Shape& shape, DType dtype) : data_(data), shape_(shape), dtype_(dtype) {}

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  /// The elements. Throws unless T is the array's type.
  template <Element T>
  std::span<T> values() {
    return {static_cast<T*>(checked(dtype_of<T>)), static_cast<size_t>(shape_.numel())};
  }
  template <Element T>
  std::span<const T> values() const {
    return {static_cast<const T*>(checked(dtype_of<T>)), static_cast<size_t>(shape_.numel())};
  }

 private:
  void* checked(DType wanted) const;

  void* data_;
  Shape shape_;
  DType dtype_;
};

/// The shape and type of a result.
struct TensorSpec {
  Shape shape;
  DType dtype = DType::float32;
};

/// Fills all of `outputs` from `inputs`, and has no other effect: compile() may drop or merge its calls.
using HostFunction = std::function<void(std::span<const HostArray> inputs, std::span<HostArray> outputs)>;

/// Runs plain C++ on the inputs' memory; a compiled program runs it again on every call. It has no derivative
/// of its own, and grad() says so: wrap it in a CustomOp to give it one.
std::vector<Tensor> host_kernel(std::string name, const std::vector<Tensor>& inputs,
                                const std::vector<TensorSpec>& outputs, HostFunction function);

}  // namespace tachy
