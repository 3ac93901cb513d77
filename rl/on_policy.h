#pragma once

#include <tachy/rl/rollout_agent.h>

namespace tachy::rl {

// clang-format off
// The options that every policy-gradient algorithm has. It must also have n_steps and gae_lambda,
// and itself call standardized() if normalize_advantage is set.
#define TACHY_ON_POLICY_OPTIONS(X) TACHY_ON_POLICY_OPTIONS_WITH(X, /*normalize_advantage=*/true)
#define TACHY_ON_POLICY_OPTIONS_WITH(X, NORMALIZE_ADVANTAGE) \
  X(double, gamma, 0.99, from(0, 1), "Discount factor") \
  X(bool, normalize_advantage, NORMALIZE_ADVANTAGE, any(), "Normalise the advantages of each batch to mean 0 and standard deviation 1") \
  X(double, log_std_init, 0, from(-20, 20), "Initial log standard deviation of continuous actions") \
  TACHY_MLP_OPTIONS(X, tanh, orthogonal, 64, 64) \
  TACHY_AGENT_OPTIONS(X) \
  TACHY_CRITIC_OPTIONS(X, /*shares=*/true) \
  TACHY_SDE_OPTIONS(X) \
  TACHY_RECURRENT_OPTIONS(X) \
  X(bool, shared_lstm, false, any(), "Whether the critic uses the actor's memory, and not its own")
// clang-format on

/// What policy-gradient algorithms share: a RolloutAgent with a stochastic actor and a value network.
class OnPolicyAgent : public RolloutAgent {
 public:
  const StochasticPolicy& policy() const override { return actor_; }

 protected:
  /// `options` has the rows of TACHY_ON_POLICY_OPTIONS, and may have the makers `actor`, `critic` and
  /// `make_encoder`. They are checked, and checkpoints carry them.
  template <class Options>
  OnPolicyAgent(EnvSource env, const Options& o, const std::vector<std::string>& metric_names, uint64_t seed,
                Device device)
      : RolloutAgent(std::move(env), o, metric_names, seed, device),
        actor_(new_stochastic_actor(makers_of(o).first, o.log_std_init), action_space(), o.log_std_init, seed,
               obs_normalizer()),
        critic_(new_network("critic", makers_of(o).second, spec_for(1))) {
    register_log_std();
  }

  /// The policy's parameters, then the critic's.
  std::vector<Tensor> parameters() const;
  const Network& critic() const { return critic_; }
  /// The critic's value of each row.
  Tensor value(const Tensor& obs) const override;
  /// policy().distribution() and value(), with one pass through the encoder that they share.
  std::pair<ActionDistribution, Tensor> distribution_and_value(const Tensor& obs) const;
  std::pair<Tensor, Tensor> explore(const Tensor& obs) override;

 private:
  template <class Options>
  static std::pair<NetworkMaker, NetworkMaker> makers_of(const Options& o) {
    std::pair<NetworkMaker, NetworkMaker> makers;
    if constexpr (requires { o.actor; }) makers.first = o.actor;
    if constexpr (requires { o.critic; }) makers.second = o.critic;
    return makers;
  }

  Network new_stochastic_actor(const NetworkMaker& maker, double log_std_init);
  void register_log_std();

  StochasticPolicy actor_;
  Network critic_;
};

}  // namespace tachy::rl
