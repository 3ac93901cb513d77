#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/rl/sac.h>

namespace tachy::rl {

Sac::Sac(EnvSource env, const SacOptions& options, uint64_t seed, Device device)
    : OffPolicyAgent("SAC", std::move(env), options, {"critic_loss", "actor_loss", "ent_coef"}, seed, device),
      options_(options),
      actor_(new_actor(options.actor, spec_for(2 * action_space().size())), action_space(), seed,
             obs_normalizer()),
      critics_(new_critics("critics", options.critic, spec_for(1, action_space().size()), options.n_critics)),
      targets_(new_targets("targets", options.critic, critics_)),
      log_alpha_(add_tensor("log_ent_coef", Role::auxiliary, zeros({}, DType::float32, device))),
      actor_adam_(new_adam("actor_adam", actor_.parameters(), options.learning_rate)),
      critic_adam_(new_adam("critic_adam", critics_.parameters(), options.learning_rate)),
      alpha_adam_(new_adam("ent_coef_adam", {log_alpha_}, options.learning_rate)) {
  if (!options.use_sde) require_defaults(options, {"log_std_init"}, "use_sde");
}

std::pair<Tensor, Tensor> Sac::sample(const Tensor& obs) const {
  const auto [action, log_prob] = actor_.distribution(obs).sample(rng());
  return {action, sum(log_prob, -1)};
}

Tensor Sac::explore(const Tensor& obs) {
  return actor_.distribution(obs).from_noise(exploration_noise(obs)).value;
}

Tensor Sac::update(const Transitions& batch) {
  const Tensor alpha =
      options_.ent_coef ? *options_.ent_coef * ones_like(log_alpha_) : detach(exp(log_alpha_));

  const auto [next_action, next_log_prob] = sample(batch.next_obs);
  const Tensor next_value = combine(targets_(batch.next_obs, next_action)) - alpha * next_log_prob;
  const Tensor target = detach(batch.reward + options_.gamma * (1 - batch.terminated) * next_value);
  const Tensor critic_loss = 0.5 * td_loss(batch, critics_(batch.obs, batch.action), target);
  optimizer_step(critic_adam_, critic_loss, options_.learning_rate);
  targets_.polyak_update(critics_, options_.tau);

  const auto [action, log_prob] = sample(batch.obs);
  const Tensor actor_loss = mean(alpha * log_prob - combine(critics_(batch.obs, action)));
  optimizer_step(actor_adam_, actor_loss, options_.learning_rate);

  if (!options_.ent_coef) {
    const double target_entropy = options_.target_entropy.value_or(-action_space().size());
    optimizer_step(alpha_adam_, -log_alpha_ * detach(mean(log_prob) + target_entropy),
                   options_.learning_rate);
  }
  return stack({critic_loss, actor_loss, alpha});
}

}  // namespace tachy::rl
