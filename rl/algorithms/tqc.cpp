#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/tqc.h>

namespace tachy::rl {

Tqc::Tqc(EnvSource env, const TqcOptions& options, uint64_t seed, Device device)
    : OffPolicyAgent("TQC", std::move(env), options, {"critic_loss", "actor_loss", "ent_coef"}, seed, device),
      options_(options),
      actor_(new_actor(options.actor, spec_for(2 * action_space().size())), action_space(), seed,
             obs_normalizer()),
      critics_(new_critics("critics", options.critic, spec_for(options.n_quantiles, action_space().size()),
                           options.n_critics)),
      targets_(new_targets("targets", options.critic, critics_)),
      log_alpha_(add_tensor("log_ent_coef", Role::auxiliary, zeros({}, DType::float32, device))),
      actor_adam_(new_adam("actor_adam", actor_.parameters(), options.learning_rate)),
      critic_adam_(new_adam("critic_adam", critics_.parameters(), options.learning_rate)),
      alpha_adam_(new_adam("ent_coef_adam", {log_alpha_}, options.learning_rate)) {
  if (options.top_quantiles_to_drop_per_net >= options.n_quantiles)
    throw InputError("top_quantiles_to_drop_per_net must be less than n_quantiles");
  if (!options.use_sde) require_defaults(options, {"log_std_init"}, "use_sde");
  if (options.ent_coef) require_defaults(options, {"target_entropy"}, "an ent_coef of auto");
}

std::pair<Tensor, Tensor> Tqc::sample(const Tensor& obs) const {
  const auto [action, log_prob] = actor_.distribution(obs).sample(rng());
  return {action, sum(log_prob, -1)};
}

Tensor Tqc::explore(const Tensor& obs) {
  return actor_.distribution(obs).from_noise(exploration_noise(obs)).value;
}

Tensor Tqc::quantiles(const Critics& critics, const Tensor& obs, const Tensor& action) const {
  return reshape(stack(critics(obs, action), 1), {obs.size(0), options_.n_critics, options_.n_quantiles});
}

Tensor Tqc::update(const Transitions& batch) {
  const Tensor alpha =
      options_.ent_coef ? *options_.ent_coef * ones_like(log_alpha_) : detach(exp(log_alpha_));

  // The target pools the quantiles of all critics, and drops the highest.
  const auto [next_action, next_log_prob] = sample(batch.next_obs);
  const Tensor pooled = sort(flatten(detach(quantiles(targets_, batch.next_obs, next_action)), 1));
  const int64_t kept = options_.n_critics * (options_.n_quantiles - options_.top_quantiles_to_drop_per_net);
  const Tensor next_value = slice(pooled, 1, 0, kept) - unsqueeze(alpha * next_log_prob, 1);
  const Tensor discount = options_.gamma * (1 - batch.terminated);
  const Tensor target = detach(unsqueeze(batch.reward, 1) + unsqueeze(discount, 1) * next_value);

  const Tensor predicted = quantiles(critics_, batch.obs, batch.action);
  const Tensor error = mean(flatten(predicted, 1), 1) - mean(target, 1);
  const Tensor critic_loss = weighted_loss(batch, nn::quantile_huber_loss(predicted, target), error);
  optimizer_step(critic_adam_, critic_loss, options_.learning_rate);
  targets_.polyak_update(critics_, options_.tau);

  // The actor maximises the mean of all quantiles.
  const auto [action, log_prob] = sample(batch.obs);
  const Tensor actor_loss = alpha * mean(log_prob) - mean(quantiles(critics_, batch.obs, action));
  optimizer_step(actor_adam_, actor_loss, options_.learning_rate);

  if (!options_.ent_coef) {
    const double target_entropy = options_.target_entropy.value_or(-action_space().size());
    optimizer_step(alpha_adam_, -log_alpha_ * detach(mean(log_prob) + target_entropy),
                   options_.learning_rate);
  }
  return stack({critic_loss, actor_loss, alpha});
}

}  // namespace tachy::rl
