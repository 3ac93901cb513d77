#pragma once

#include <optional>

#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_TQC_OPTIONS(X) \
  TACHY_REPLAY_OPTIONS(X, /*learning_rate=*/3e-4, /*batch_size=*/256, /*tau=*/0.005, /*train_freq=*/1) \
  TACHY_TEMPERATURE_OPTIONS(X) \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 256, 256) \
  X(int64_t, n_critics, 2, from(1, 100), "Number of critics; the TD target pools their quantiles") \
  X(int64_t, n_quantiles, 25, from(1, 10'000), "Quantiles of the return that each critic gives") \
  X(int64_t, top_quantiles_to_drop_per_net, 2, at_least(0), "Highest of the pooled quantiles that the TD target drops, for each critic") \
  TACHY_OFF_POLICY_OPTIONS(X) \
  TACHY_CRITIC_OPTIONS(X, /*shares=*/false) \
  TACHY_SQUASHED_SDE_OPTIONS(X)
// clang-format on

/// The names and defaults are sb3-contrib's.
struct TqcOptions {
  TACHY_OPTIONS(TACHY_TQC_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
  ReplayMaker make_replay = {};
};

/// Truncated Quantile Critics (Kuznetsov et al. 2020, arXiv:2005.04269).
class Tqc : public OffPolicyAgent {
 public:
  explicit Tqc(EnvSource env, const TqcOptions& options = {}, uint64_t seed = 0, Device device = {});

  const SquashedGaussianPolicy& policy() const override { return actor_; }
  /// Returns critic_loss, actor_loss and ent_coef.
  Tensor update(const Transitions& batch) override;

 protected:
  Tensor explore(const Tensor& obs) override;

  /// Samples actions, and returns them with their log-probabilities.
  std::pair<Tensor, Tensor> sample(const Tensor& obs) const;
  /// [batch, n_critics, n_quantiles].
  Tensor quantiles(const Critics& critics, const Tensor& obs, const Tensor& action) const;

  TqcOptions options_;
  SquashedGaussianPolicy actor_;
  Critics critics_;
  Critics targets_;
  Tensor log_alpha_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  nn::Adam alpha_adam_;
};

}  // namespace tachy::rl
