#pragma once

#include <vector>

#include <tachy/core/compiler/passes.h>
#include <tachy/kernels/cuda/gpu.h>

// The passes that only a GPU has, and the ops that they make.
namespace tachy::cuda {

/// Has the inputs of NormInput up to the bias. It gives the result, the mean, the variance and cuDNN's state.
extern const detail::OpDef kCudnnNorm;
/// Reads x, weight, bias, the result, the mean, the state and the result's gradient, and gives the gradients
/// of the first three.
extern const detail::OpDef kCudnnNormGrad;
/// Hands cuDNN each training batch norm whose channels are last, with its ReLU and its gradient.
void use_library_norms(Gpu& gpu, detail::Graph& graph);

/// Each of its formulas takes the next inputs and the next output.
extern const detail::OpDef kElementwiseBatch;
struct BatchAttrs {
  bool operator==(const BatchAttrs&) const = default;

  std::vector<detail::Formula> formulas;
};
/// Makes one op, and so one launch, of elementwise ops that do not depend on each other.
void batch_elementwise(detail::Graph& graph);

}  // namespace tachy::cuda
