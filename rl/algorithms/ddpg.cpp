#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/rl/ddpg.h>

namespace tachy::rl {

Ddpg::Ddpg(EnvSource env, const DdpgOptions& options, uint64_t seed, Device device)
    : OffPolicyAgent("DDPG", std::move(env), options, {"critic_loss", "actor_loss"}, seed, device),
      options_(options),
      actor_(new_actor(options.actor, spec_for(action_space().size())), action_space(), obs_normalizer()),
      actor_target_(new_target("actor_target", options.actor, actor_.body())),
      critics_(new_critics("critics", options.critic, spec_for(1, action_space().size()), 1)),
      targets_(new_targets("targets", options.critic, critics_)),
      noise_(options.noise_type, options.noise_std, actions_shape(), device),
      actor_adam_(new_adam("actor_adam", actor_.parameters(), options.learning_rate)),
      critic_adam_(new_adam("critic_adam", critics_.parameters(), options.learning_rate)) {
  add_tensor("noise", Role::loop, noise_.state());
}

Tensor Ddpg::explore(const Tensor& obs) {
  return clamp(actor_(obs) + noise_(rng(), episode_starts()), -1, 1);
}

Tensor Ddpg::update(const Transitions& batch) {
  const Tensor next_value = targets_.first(batch.next_obs, tanh(actor_target_(batch.next_obs)));
  const Tensor target = detach(batch.reward + options_.gamma * (1 - batch.terminated) * next_value);
  const Tensor critic_loss = td_loss(batch, critics_(batch.obs, batch.action), target);
  optimizer_step(critic_adam_, critic_loss, options_.learning_rate);

  const Tensor actor_loss = -mean(critics_.first(batch.obs, actor_(batch.obs)));
  optimizer_step(actor_adam_, actor_loss, options_.learning_rate);

  targets_.polyak_update(critics_, options_.tau);
  actor_target_.polyak_update(actor_.body(), options_.tau);
  return stack({critic_loss, actor_loss});
}

}  // namespace tachy::rl
