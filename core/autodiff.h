#pragma once

#include <initializer_list>
#include <vector>

#include <tachy/core/tensor.h>

// Reverse-mode differentiation. Every floating-point result keeps its history (its autodiff graph) for as
// long as a handle to it exists, so there is no requires_grad: any tensor can be differentiated against.
// Histories from earlier training steps, whose weights have been overwritten, are freed.
namespace tachy {

/// The gradient of `output`, which has one element, with respect to each of `wrt`; zeros for a tensor that
/// `output` does not depend on. The results can be differentiated again.
std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& wrt);
std::vector<Tensor> grad(const Tensor& output, std::initializer_list<Tensor> wrt);
Tensor grad(const Tensor& output, const Tensor& wrt);

/// The vector-Jacobian product: the gradient of the sum of outputs[i] * weights[i], for fixed weights.
std::vector<Tensor> vjp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& weights,
                        const std::vector<Tensor>& wrt);

/// A view of `x` without its history: a constant to grad().
Tensor detach(Tensor x);

/// While a NoGrad exists, results on this thread keep no history, which saves memory in eager code.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool previous_;
};

}  // namespace tachy
