#pragma once

#include <tachy/core/rng.h>

namespace tachy::nn {

/// Independent normals, one to an element: sum log_prob() and the like over the axes of an event.
class Normal {
 public:
  /// The two broadcast together.
  Normal(const Tensor& mean, const Tensor& stddev);
  static Normal with_log_stddev(const Tensor& mean, const Tensor& log_stddev);

  const Tensor& mean() const { return mean_; }
  const Tensor& stddev() const { return stddev_; }
  const Tensor& log_stddev() const { return log_stddev_; }
  /// mean + stddev * noise, so gradients flow through it. For a score-function gradient, detach() it.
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
    /// Of each element.
    Tensor log_prob;
  };

  explicit SquashedNormal(Normal normal) : normal_(std::move(normal)) {}

  /// The tanh of the mean: the greedy choice.
  Tensor median() const;
  /// Gradients flow through both parts.
  Sample sample(const Rng& rng) const;
  /// The sample that the given standard normal noise leads to.
  Sample from_noise(const Tensor& noise) const;
  /// A value of 1 or -1 counts as the nearest float inside.
  Tensor log_prob(const Tensor& value) const;

 private:
  Normal normal_;
};

/// A choice along the last axis. Choices are int64, and have the shape of the other axes.
class Categorical {
 public:
  /// A logit of minus infinity rules its choice out.
  explicit Categorical(const Tensor& logits);

  const Tensor& log_probs() const { return log_probs_; }
  Tensor probs() const;
  /// The likeliest choice.
  Tensor mode() const;
  Tensor sample(const Rng& rng) const;
  /// The choice that a uniform number from [0, 1) leads to.
  Tensor quantile(const Tensor& uniform) const;
  Tensor log_prob(const Tensor& choice) const;
  Tensor entropy() const;

 private:
  Tensor log_probs_;
};

/// KL(p || q), of each element.
Tensor kl_divergence(const Normal& p, const Normal& q);
/// KL(p || q), over the last axis.
Tensor kl_divergence(const Categorical& p, const Categorical& q);

}  // namespace tachy::nn
