#pragma once

#include <tachy/rl/noise.h>
#include <tachy/rl/off_policy.h>

namespace tachy::rl {

// clang-format off
#define TACHY_DDPG_OPTIONS(X) \
  TACHY_REPLAY_OPTIONS(X, /*learning_rate=*/1e-3, /*batch_size=*/256, /*tau=*/0.005, /*train_freq=*/1) \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 400, 300) \
  TACHY_NOISE_OPTIONS(X) \
  TACHY_OFF_POLICY_OPTIONS(X) \
  TACHY_CRITIC_OPTIONS(X, /*shares=*/false)
// clang-format on

/// The names and defaults are Stable-Baselines3's, but for the noise, which is that of Fujimoto et al. 2018.
struct DdpgOptions {
  TACHY_OPTIONS(TACHY_DDPG_OPTIONS)
  /// Makers of your own parts, in place of those that the options describe.
  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker make_encoder = {};
  ReplayMaker make_replay = {};
};

/// Deep Deterministic Policy Gradient (Lillicrap et al. 2015, arXiv:1509.02971).
class Ddpg : public OffPolicyAgent {
 public:
  explicit Ddpg(EnvSource env, const DdpgOptions& options = {}, uint64_t seed = 0, Device device = {});

  const DeterministicPolicy& policy() const override { return actor_; }
  /// Returns critic_loss and actor_loss.
  Tensor update(const Transitions& batch) override;

 protected:
  Tensor explore(const Tensor& obs) override;

  DdpgOptions options_;
  DeterministicPolicy actor_;
  Network actor_target_;
  Critics critics_;
  Critics targets_;
  ActionNoise noise_;
  nn::Adam actor_adam_;
  nn::Adam critic_adam_;
};

}  // namespace tachy::rl
