#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/a2c.h>

namespace tachy::rl {

A2c::A2c(EnvSource env, const A2cOptions& options, uint64_t seed, Device device)
    : OnPolicyAgent(std::move(env), options, {"policy_loss", "value_loss", "entropy"}, seed, device),
      options_(options),
      rms_prop_(add_optimizer("rms_prop", nn::RmsProp(parameters(), {.learning_rate = options.learning_rate,
                                                                     .alpha = 0.99,
                                                                     .epsilon = options.rms_prop_eps,
                                                                     .weight_decay = options.weight_decay}))),
      improve_([this](const Rollout& rollout) { return improve(rollout); }) {}

void A2c::update(const Rollout& rollout) { note_update(improve_(rollout)); }

Tensor A2c::improve(const Rollout& rollout) {
  const auto [actions, estimate] = distribution_and_value(rollout.obs);
  const Tensor advantage = options_.normalize_advantage ? standardized(rollout.advantage) : rollout.advantage;
  const Tensor policy_loss = -mean(advantage * actions.log_prob(rollout.action));
  const Tensor value_loss = nn::mse_loss(estimate, rollout.returns);
  const Tensor entropy = mean(actions.entropy());
  const Tensor loss = policy_loss + options_.vf_coef * value_loss - options_.ent_coef * entropy;
  optimizer_step(rms_prop_, loss, options_.learning_rate, options_.max_grad_norm);
  return stack({policy_loss, value_loss, entropy});
}

}  // namespace tachy::rl
