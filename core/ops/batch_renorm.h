#pragma once

#include <tachy/core/image_ops.h>

namespace tachy::detail {

/// batch_norm() by the batch's unbiased variance. In training, if the bool scalar `corrects` is true, the
/// normalised values are scaled and shifted toward those that the running statistics would give.
Tensor batch_renorm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                    const Tensor& running_variance, const Tensor& corrects, const BatchNormOptions& options);

}  // namespace tachy::detail
