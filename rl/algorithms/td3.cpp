#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/rl/td3.h>

namespace tachy::rl {

Td3::Td3(EnvSource env, const Td3Options& options, uint64_t seed, Device device)
    : OffPolicyAgent("TD3", std::move(env), options, {"critic_loss", "actor_loss"}, seed, device),
      options_(options),
      actor_(new_actor(options.actor, spec_for(action_space().size())), action_space(), obs_normalizer()),
      actor_target_(new_target("actor_target", options.actor, actor_.body())),
      critics_(new_critics("critics", options.critic, spec_for(1, action_space().size()), options.n_critics)),
      targets_(new_targets("targets", options.critic, critics_)),
      noise_(options.noise_type, options.noise_std, actions_shape(), device),
      actor_adam_(new_adam("actor_adam", actor_.parameters(), options.learning_rate)),
      critic_adam_(new_adam("critic_adam", critics_.parameters(), options.learning_rate)),
      actor_loss_(add_tensor("actor_loss", Role::auxiliary, zeros({}, DType::float32, device))) {
  add_tensor("noise", Role::loop, noise_.state());
}

Tensor Td3::explore(const Tensor& obs) { return clamp(actor_(obs) + noise_(rng(), episode_starts()), -1, 1); }

Tensor Td3::smoothed_action(const Tensor& obs) const {
  const Tensor action = tanh(actor_target_(obs));
  const Tensor noise = options_.target_policy_noise * rng().normal(action.shape());
  return clamp(action + clamp(noise, -options_.target_noise_clip, options_.target_noise_clip), -1, 1);
}

Tensor Td3::update(const Transitions& batch) {
  const Tensor next_value = minimum_of(targets_(batch.next_obs, smoothed_action(batch.next_obs)));
  const Tensor target = detach(batch.reward + options_.gamma * (1 - batch.terminated) * next_value);
  const Tensor critic_loss = td_loss(batch, critics_(batch.obs, batch.action), target);
  optimizer_step(critic_adam_, critic_loss, options_.learning_rate);

  if (every(options_.policy_delay)) {
    const Tensor actor_loss = -mean(critics_.first(batch.obs, actor_(batch.obs)));
    optimizer_step(actor_adam_, actor_loss, options_.learning_rate);
    actor_loss_.assign(mean_over_ranks(actor_loss));
    targets_.polyak_update(critics_, options_.tau);
    actor_target_.polyak_update(actor_.body(), options_.tau);
  }
  return stack({critic_loss, actor_loss_});
}

}  // namespace tachy::rl
