#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/vpg.h>

namespace tachy::rl {

Vpg::Vpg(EnvSource env, const VpgOptions& options, uint64_t seed, Device device)
    : OnPolicyAgent(std::move(env), options, {"policy_loss", "entropy", "value_loss"}, seed, device),
      options_(options),
      actor_adam_(new_adam("actor_adam", policy().parameters(), options.learning_rate)),
      critic_adam_(new_adam("critic_adam", critic().parameters(), options.critic_learning_rate)),
      improve_actor_([this](const Rollout& rollout) { return improve_actor(rollout); }),
      improve_critic_([this](const Rollout& rollout) { return improve_critic(rollout); }) {}

void Vpg::update(const Rollout& rollout) {
  note_update(improve_actor_(rollout));
  for (int64_t i = 0; i < options_.n_critic_updates; ++i) note_update(improve_critic_(rollout), 2);
}

Tensor Vpg::improve_actor(const Rollout& rollout) {
  const ActionDistribution actions = policy().distribution(rollout.obs);
  const Tensor advantage = options_.normalize_advantage ? standardized(rollout.advantage) : rollout.advantage;
  const Tensor policy_loss = -mean(actions.log_prob(rollout.action) * advantage);
  const Tensor entropy = mean(actions.entropy());
  optimizer_step(actor_adam_, policy_loss - options_.ent_coef * entropy, options_.learning_rate);
  return stack({policy_loss, entropy});
}

Tensor Vpg::improve_critic(const Rollout& rollout) {
  Tensor value_loss = nn::mse_loss(value(rollout.obs), rollout.returns);
  optimizer_step(critic_adam_, value_loss, options_.critic_learning_rate);
  return value_loss;
}

}  // namespace tachy::rl
