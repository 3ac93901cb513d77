#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/pqn.h>

namespace tachy::rl {

Pqn::Pqn(EnvSource env, const PqnOptions& options, uint64_t seed, Device device)
    : RolloutAgent(std::move(env), options, {"loss", "value", "epsilon"}, seed, device),
      options_(options),
      q_(new_actor(options.actor, spec_for(GreedyPolicy::count_actions(action_space(), "PQN"))),
         action_space(), seed, obs_normalizer()),
      adam_(new_adam("adam", q_.parameters(), options.learning_rate)),
      improve_([this](const Rollout& batch) { return improve(batch); }) {}

Tensor Pqn::epsilon() const {
  return lerp(options_.exploration_initial_eps, options_.exploration_final_eps,
              minimum(progress() / options_.exploration_fraction, 1));
}

std::pair<Tensor, Tensor> Pqn::explore(const Tensor& obs) {
  return {q_.explore(obs, epsilon(), rng()), zeros({obs.size(0)}, DType::float32, device())};
}

Tensor Pqn::value(const Tensor& obs) const {
  const Tensor values = q_.body()(obs);
  return q_.select(values, q_.best(values, obs));
}

void Pqn::update(const Rollout& rollout) {
  for (int64_t epoch = 0; epoch < options_.n_epochs; ++epoch) {
    for (const Rollout& batch : minibatches(rollout, options_.batch_size)) note_update(improve_(batch));
  }
}

Tensor Pqn::improve(const Rollout& batch) {
  const Tensor taken = q_.select(q_.body()(batch.obs), batch.action);
  const Tensor loss = nn::mse_loss(taken, batch.returns);
  optimizer_step(adam_, loss, options_.learning_rate, options_.max_grad_norm);
  return stack({loss, mean(taken), epsilon()});
}

}  // namespace tachy::rl
