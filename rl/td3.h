#pragma once

#include <tachy/rl/noise.h>
#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_TD3_OPTIONS(X) \
  TACHY_REPLAY_OPTIONS(X, /*learning_rate=*/1e-3, /*batch_size=*/256, /*tau=*/0.005, /*train_freq=*/1) \
  X(int64_t, policy_delay, 2, at_least(1), "Critic updates per update of the actor and the target networks") \
  X(double, target_policy_noise, 0.2, at_least(0), "Standard deviation of the target policy's smoothing noise, for actions scaled to [-1, 1]") \
  X(double, target_noise_clip, 0.5, at_least(0), "Limit on the absolute value of the target policy's smoothing noise") \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 400, 300) \
  X(int64_t, n_critics, 2, from(1, 100), "Number of critics; the TD target takes the minimum of their Q-values") \
  TACHY_NOISE_OPTIONS(X) \
  TACHY_OFF_POLICY_OPTIONS(X) \
  TACHY_CRITIC_OPTIONS(X, /*shares=*/false)
// clang-format on

/// The names and defaults are Stable-Baselines3's, but for the noise, which is that of Fujimoto et al. 2018.
struct Td3Options {
  TACHY_OPTIONS(TACHY_TD3_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
  ReplayMaker make_replay = {};
};

/// Twin Delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477).
class Td3 : public OffPolicyAgent {
 public:
  explicit Td3(EnvSource env, const Td3Options& options = {}, uint64_t seed = 0, Device device = {});

  const DeterministicPolicy& policy() const override { return actor_; }
  /// Returns critic_loss and the latest actor_loss.
  Tensor update(const Transitions& batch) override;

 protected:
  /// The target actor's actions with clipped noise.
  Tensor smoothed_action(const Tensor& obs) const;
  Tensor explore(const Tensor& obs) override;

  Td3Options options_;
  DeterministicPolicy actor_;
  Network actor_target_;
  Critics critics_;
  Critics targets_;
  ActionNoise noise_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
  Tensor actor_loss_;
};

}  // namespace tachy::rl
