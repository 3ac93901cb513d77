#pragma once

#include <tachy/core/compiler/passes.h>
#include <tachy/kernels/cuda/gpu.h>

// The passes that only a GPU has, and the ops that they make.
namespace tachy::cuda {

/// cuDNN's batch norm. Reads x, weight and bias, and gives the result, the mean, the variance and its state.
extern const detail::OpDef kCudnnNorm;
/// Its backward pass. Reads x, weight, bias, the result, the mean, the state and the result's gradient, and
/// gives the gradients of the first three.
extern const detail::OpDef kCudnnNormGrad;
/// Hands cuDNN each training batch norm whose channels are last, with its ReLU and its gradient.
void use_library_norms(Gpu& gpu, detail::Graph& graph);

/// Several elementwise ops. Its inputs and outputs are those of its formulas, in order.
extern const detail::OpDef kElementwiseBatch;
struct BatchAttrs {
  bool operator==(const BatchAttrs&) const = default;

  std::vector<detail::Formula> formulas;
};
/// Merges independent elementwise ops into one kernel launch (horizontal fusion).
void batch_elementwise(detail::Graph& graph);

}  // namespace tachy::cuda
