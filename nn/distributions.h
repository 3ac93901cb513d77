#pragma once

#include <tachy/core/rng.h>

// Inside a Shard, a sample whose batch axis is not the Shard's is drawn by
// `sample(rng.with_batch_axis(axis))`.
namespace tachy::nn {

/// An independent normal distribution per element. For a vector, sum log_prob() or entropy() over its axis.
class Normal {
 public:
  /// `mean` and `stddev` broadcast together.
  Normal(const Tensor& mean, const Tensor& stddev);
  static Normal with_log_stddev(const Tensor& mean, const Tensor& log_stddev);

  const Tensor& mean() const { return mean_; }
  const Tensor& stddev() const { return stddev_; }
  const Tensor& log_stddev() const { return log_stddev_; }
  /// A reparameterised sample, like PyTorch's rsample(). For a score-function gradient, detach() it.
  Tensor sample(const Rng& rng) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

 private:
  Normal(const Tensor& mean, const Tensor& stddev, const Tensor& log_stddev);

  Tensor mean_;
  Tensor stddev_;
  Tensor log_stddev_;
};

/// The tanh of a Normal, with log-probabilities that stay exact where tanh rounds to 1.
class SquashedNormal {
 public:
  struct Sample {
    Tensor value;
    /// The log-probability of each element of `value`.
    Tensor log_prob;
  };

  explicit SquashedNormal(Normal normal) : normal_(std::move(normal)) {}

  /// The tanh of the mean: the deterministic action.
  Tensor median() const;
  /// A reparameterised sample: gradients flow through the value and its log-probability.
  Sample sample(const Rng& rng) const;
  /// The sample for the given standard normal noise.
  Sample from_noise(const Tensor& noise) const;
  /// A value of 1 or -1 is moved to the nearest float inside (-1, 1), so that the result is finite.
  Tensor log_prob(const Tensor& value) const;

 private:
  Normal normal_;
};

/// A distribution over the categories on the last axis. Samples are int64, with the shape of the other axes.
class Categorical {
 public:
  /// A logit of minus infinity masks its category.
  explicit Categorical(const Tensor& logits);

  const Tensor& log_probs() const { return log_probs_; }
  Tensor probs() const;
  /// The most probable category.
  Tensor mode() const;
  Tensor sample(const Rng& rng) const;
  /// The inverse CDF: the category for a uniform number from [0, 1).
  Tensor quantile(const Tensor& uniform) const;
  Tensor log_prob(const Tensor& choice) const;
  Tensor entropy() const;

 private:
  Tensor log_probs_;
};

/// KL(p || q) for each element.
Tensor kl_divergence(const Normal& p, const Normal& q);
/// KL(p || q), summed over the last axis.
Tensor kl_divergence(const Categorical& p, const Categorical& q);

}  // namespace tachy::nn
