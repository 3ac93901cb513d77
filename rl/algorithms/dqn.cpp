#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/dqn.h>

namespace tachy::rl {

namespace {

NetworkMaker q_network_maker(const DqnOptions& options, MlpOptions mlp) {
  if (!options.dueling) return options.actor;
  if (options.actor) throw InputError("dueling has no effect on a Q-network of your own");
  mlp.value_outputs = options.n_quantiles;
  return mlp_maker(mlp);
}

}  // namespace

Dqn::Dqn(EnvSource env, const DqnOptions& options, uint64_t seed, Device device)
    : OffPolicyAgent("DQN", std::move(env), options, {"loss", "value", "epsilon"}, seed, device,
                     Actions::discrete),
      options_(options),
      q_(new_actor(q_network_maker(options, actor_mlp()),
                   spec_for(GreedyPolicy::count_actions(action_space(), "DQN") * options.n_quantiles)),
         action_space(), seed, obs_normalizer()),
      target_(new_target("target", options.actor, q_.body())),
      adam_(new_adam("adam", q_.parameters(), options.learning_rate)),
      update_target_([this] { target_.polyak_update(q_.body(), options_.tau); }) {}

Tensor Dqn::epsilon() const {
  return lerp(options_.exploration_initial_eps, options_.exploration_final_eps,
              minimum(progress() / options_.exploration_fraction, 1));
}

Tensor Dqn::explore(const Tensor& obs) { return q_.explore(obs, epsilon(), rng()); }

void Dqn::after_step() {
  if (has_reached(options_.target_update_interval)) update_target_();
}

Tensor Dqn::loss_of(const Transitions& batch, const Tensor& value, const Tensor& target) {
  const Tensor error = value - target;
  // The paper sums over the quantiles, and averages over the targets.
  if (options_.n_quantiles > 1)
    return weighted_loss(batch, options_.n_quantiles * nn::quantile_huber_loss(value, target),
                         mean(error, 1));
  return weighted_loss(batch, where(abs(error) < 1, 0.5 * square(error), abs(error) - 0.5), error);
}

Tensor Dqn::update(const Transitions& batch) {
  const Network& q = q_.body();
  const Tensor next_values = target_(batch.next_obs);
  const Tensor next_action = q_.best(options_.double_q ? q(batch.next_obs) : next_values, batch.next_obs);
  const Tensor next_value = q_.select(next_values, next_action);
  const auto per_row = [&](const Tensor& x) { return options_.n_quantiles > 1 ? unsqueeze(x, 1) : x; };
  const Tensor target =
      detach(per_row(batch.reward) + options_.gamma * per_row(1 - batch.terminated) * next_value);

  const Tensor value = q_.select(q(batch.obs), batch.action);
  const Tensor loss = loss_of(batch, value, target);
  optimizer_step(adam_, loss, options_.learning_rate, options_.max_grad_norm);
  return stack({loss, mean(value), epsilon()});
}

}  // namespace tachy::rl
