#include <list>

#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/rl/crossq.h>

namespace tachy::rl {

namespace {

/// The user's maker, or else one of `mlp` with batch renormalisation.
NetworkMaker renormalized_maker(const NetworkMaker& own, MlpOptions mlp, const CrossQOptions& options) {
  mlp.batch_renorm = true;
  mlp.renorm_momentum = options.batch_norm_momentum;
  mlp.renorm_warmup_steps = options.renorm_warmup_steps;
  return own ? own : mlp_maker(mlp);
}

}  // namespace

CrossQ::CrossQ(EnvSource env, const CrossQOptions& options, uint64_t seed, Device device)
    : OffPolicyAgent("CrossQ", std::move(env), options, {"critic_loss", "actor_loss", "ent_coef"}, seed,
                     device),
      options_(options),
      actor_(new_actor(renormalized_maker(options.actor, actor_mlp(), options),
                       spec_for(2 * action_space().size())),
             action_space(), seed, obs_normalizer()),
      critics_(new_critics("critics", renormalized_maker(options.critic, critic_mlp(), options),
                           spec_for(1, action_space().size()), options.n_critics)),
      log_alpha_(add_tensor("log_ent_coef", Role::auxiliary, zeros({}, DType::float32, device))),
      actor_adam_(new_adam("actor_adam", actor_.parameters(),
                           {.learning_rate = options.learning_rate, .beta1 = 0.5})),
      critic_adam_(new_adam("critic_adam", critics_.parameters(),
                            {.learning_rate = options.learning_rate, .beta1 = 0.5})),
      alpha_adam_(new_adam("ent_coef_adam", {log_alpha_}, options.learning_rate)),
      actor_loss_(add_tensor("actor_loss", Role::auxiliary, zeros({}, DType::float32, device))) {
  if (!options.use_sde) require_defaults(options, {"log_std_init"}, "use_sde");
  if (options.ent_coef) require_defaults(options, {"target_entropy"}, "an ent_coef of auto");
  if (options.actor && options.critic)
    require_defaults(options, {"batch_norm_momentum", "renorm_warmup_steps"}, "a built-in network");
}

std::pair<Tensor, Tensor> CrossQ::sample(const Tensor& obs, bool training) const {
  const nn::InMode mode(actor_.body().module(), training);
  const auto [action, log_prob] = actor_.distribution(obs).sample(rng());
  return {action, sum(log_prob, -1)};
}

Tensor CrossQ::evaluate(const Tensor& obs, const Tensor& action) const {
  std::list<nn::InMode> modes;
  for (const Network& critic : critics_.networks()) modes.emplace_back(critic.module(), false);
  if (options_.share_features_extractor) modes.emplace_back(actor_.body().module(), false);
  return minimum_of(critics_(obs, action));
}

Tensor CrossQ::explore(const Tensor& obs) {
  return actor_.distribution(obs).from_noise(exploration_noise(obs)).value;
}

Tensor CrossQ::update(const Transitions& batch) {
  const Tensor alpha =
      options_.ent_coef ? *options_.ent_coef * ones_like(log_alpha_) : detach(exp(log_alpha_));

  // One pass takes the current and the next pairs, so the batch statistics are those of their mixture.
  const auto [next_action, next_log_prob] = sample(batch.next_obs, /*training=*/false);
  const int64_t size = batch.obs.size(0);
  std::vector<Tensor> values;
  std::vector<Tensor> next_values;
  for (const Tensor& both :
       critics_(concatenate({batch.obs, batch.next_obs}), concatenate({batch.action, detach(next_action)}))) {
    values.push_back(slice(both, 0, 0, size));
    next_values.push_back(slice(both, 0, size));
  }
  const Tensor next_value = minimum_of(next_values) - alpha * next_log_prob;
  const Tensor target = detach(batch.reward + options_.gamma * (1 - batch.terminated) * next_value);
  const Tensor critic_loss = 0.5 * td_loss(batch, values, target);
  optimizer_step(critic_adam_, critic_loss, options_.learning_rate);

  if (every(options_.policy_delay)) {
    const auto [action, log_prob] = sample(batch.obs, /*training=*/true);
    const Tensor actor_loss = mean(alpha * log_prob - evaluate(batch.obs, action));
    optimizer_step(actor_adam_, actor_loss, options_.learning_rate);
    actor_loss_.assign(mean_over_ranks(actor_loss));
    if (!options_.ent_coef) {
      const double target_entropy = options_.target_entropy.value_or(-action_space().size());
      optimizer_step(alpha_adam_, -log_alpha_ * detach(mean(log_prob) + target_entropy),
                     options_.learning_rate);
    }
  }
  return stack({critic_loss, actor_loss_, alpha});
}

}  // namespace tachy::rl
