#include <cmath>
#include <limits>
#include <numbers>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/layout.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/nn/distributions.h>

namespace tachy::nn {
namespace {

constexpr double kLogRootTwoPi = 0.91893853320467274178;

/// log(1 - tanh(x)^2), in a form that does not round to log(0).
Tensor log_tanh_derivative(const Tensor& x) { return 2 * (std::numbers::ln2 - x - softplus(-2 * x)); }

/// offset / stddev, which is 0 for an offset of 0 even where the stddev is 0 or has underflowed.
Tensor z_score(const Tensor& offset, const Tensor& stddev) { return detail::mul_or_zero(offset, 1 / stddev); }

/// squares + logarithms, but infinite and not NaN where the squares, which grow faster, are infinite.
Tensor add_dominant_squares(const Tensor& squares, const Tensor& logarithms) {
  const Tensor is_finite = (squares < std::numeric_limits<double>::infinity()).to(squares.dtype());
  return squares + detail::mul_or_zero(logarithms, is_finite);
}

Tensor noise_for(const Normal& normal, const Rng& rng) {
  return rng.normal(normal.mean().shape(), normal.mean().dtype());
}

/// The expectation of `values` under `p`. A category of probability 0 adds 0, even if its value is infinite.
Tensor expectation(const Categorical& p, const Tensor& values) {
  const Tensor probs = p.probs();
  return sum(probs * where(probs == 0, 0, values), -1);
}

}  // namespace

Normal::Normal(const Tensor& mean, const Tensor& stddev, const Tensor& log_stddev) {
  const std::optional<Shape> shape = detail::common_shape(mean.shape(), stddev.shape());
  if (!shape) {
    detail::refuse("Normal: mean and stddev do not broadcast: {} and {}", to_string(mean.shape()),
                   to_string(stddev.shape()));
  }
  mean_ = broadcast_to(detail::as_floating(mean), *shape);
  stddev_ = broadcast_to(stddev, *shape);
  log_stddev_ = broadcast_to(log_stddev, *shape);
}

Normal::Normal(const Tensor& mean, const Tensor& stddev) : Normal(mean, stddev, log(stddev)) {}

Normal Normal::with_log_stddev(const Tensor& mean, const Tensor& log_stddev) {
  return {mean, exp(log_stddev), log_stddev};
}

Tensor Normal::sample(const Rng& rng) const { return mean_ + stddev_ * noise_for(*this, rng); }

Tensor Normal::log_prob(const Tensor& value) const {
  // One shape may broadcast to the other, but [n, 1] against [n] is almost surely a mistake.
  if (const auto both = detail::common_shape(value.shape(), mean_.shape());
      both != value.shape() && both != mean_.shape()) {
    detail::refuse("Normal::log_prob: value and mean do not fit: {} and {}", to_string(value.shape()),
                   to_string(mean_.shape()));
  }
  return -kLogRootTwoPi - add_dominant_squares(0.5 * square(z_score(value - mean_, stddev_)), log_stddev_);
}

Tensor Normal::entropy() const { return log_stddev_ + (0.5 + kLogRootTwoPi); }

Tensor SquashedNormal::median() const { return tanh(normal_.mean()); }

SquashedNormal::Sample SquashedNormal::sample(const Rng& rng) const {
  return from_noise(noise_for(normal_, rng));
}

SquashedNormal::Sample SquashedNormal::from_noise(const Tensor& noise) const {
  const Tensor x = normal_.mean() + normal_.stddev() * noise;
  return {tanh(x), -0.5 * square(noise) - kLogRootTwoPi - normal_.log_stddev() - log_tanh_derivative(x)};
}

Tensor SquashedNormal::log_prob(const Tensor& value) const {
  const Tensor real = value.to(std::max(value.dtype(), DType::float32));
  const double edge = real.dtype() == DType::float64 ? std::nextafter(1.0, 0.0) : std::nextafter(1.0F, 0.0F);
  const Tensor x = atanh(where(abs(real) == 1, edge * sign(real), real));
  return normal_.log_prob(x) - log_tanh_derivative(x);
}

Categorical::Categorical(const Tensor& logits) {
  if (logits.rank() == 0 || logits.size(-1) == 0) {
    detail::refuse("Categorical: the logits need a last axis of categories, not shape {}",
                   to_string(logits.shape()));
  }
  log_probs_ = log_softmax(logits);
}

Tensor Categorical::probs() const { return exp(log_probs_); }

Tensor Categorical::mode() const { return argmax(log_probs_); }

Tensor Categorical::sample(const Rng& rng) const {
  Shape shape = log_probs_.shape();
  shape.erase(shape.rank() - 1);
  return quantile(rng.uniform(shape));
}

// The uniform number is scaled by the rounded sum of the probabilities. In float64 the product stays below
// that sum, so a last category of probability 0 is never chosen.
Tensor Categorical::quantile(const Tensor& uniform) const {
  const Tensor totals = cumsum(detach(probs()).to(DType::float64));
  return sum(totals <= unsqueeze(uniform, -1) * slice(totals, -1, -1), -1);
}

Tensor Categorical::log_prob(const Tensor& choice) const {
  Shape rows = log_probs_.shape();
  rows.erase(rows.rank() - 1);
  if (choice.shape() != rows || is_floating(choice.dtype())) {
    detail::refuse("Categorical: log_prob needs one int64 choice for each row of logits, not {} {} for {}",
                   to_string(choice.dtype()), to_string(choice.shape()), to_string(log_probs_.shape()));
  }
  return squeeze(gather(log_probs_, -1, unsqueeze(choice, -1)), -1);
}

Tensor Categorical::entropy() const { return -expectation(*this, log_probs_); }

Tensor kl_divergence(const Normal& p, const Normal& q) {
  const Tensor spread = square(p.stddev() / q.stddev()) + square(z_score(p.mean() - q.mean(), q.stddev()));
  return add_dominant_squares(0.5 * (spread - 1), q.log_stddev() - p.log_stddev());
}

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  return expectation(p, p.log_probs() - q.log_probs());
}

}  // namespace tachy::nn
