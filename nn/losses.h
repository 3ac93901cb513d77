#pragma once

#include <tachy/core/tensor.h>

// Losses never broadcast: [n, 1] against [n] is an error, and not a silent [n, n].
namespace tachy::nn {

enum class Reduction : uint8_t { mean, sum, none };

Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction = Reduction::mean);
Tensor l1_loss(const Tensor& prediction, const Tensor& target, Reduction reduction = Reduction::mean);
/// Half the squared error up to `delta`, and linear beyond.
Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta = 1,
                  Reduction reduction = Reduction::mean);
/// The Huber loss of quantile regression, with a delta of 1. The last axis of `quantiles`, [batch, ..., n],
/// is at the fractions (i + 0.5) / n. `targets` is [batch, m], and gets no gradient. The result is [batch]:
/// the mean over each row's pairs of a quantile and a target.
Tensor quantile_huber_loss(const Tensor& quantiles, const Tensor& targets);
/// The classes are on the last axis of `logits`, and `labels` are int64 with the shape of the others.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, Reduction reduction = Reduction::mean);
/// Cross-entropy with the fraction `label_smoothing` of each label's weight spread over all classes.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, double label_smoothing,
                     Reduction reduction = Reduction::mean);
/// The cross-entropy between sigmoid(logits) and `target`, which holds probabilities.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        Reduction reduction = Reduction::mean);

}  // namespace tachy::nn
