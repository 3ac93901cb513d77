#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/dqn.h>

namespace tachy::rl {

Dqn::Dqn(EnvSource env, const DqnOptions& options, uint64_t seed, Device device)
    : OffPolicyAgent("DQN", std::move(env), options, {"loss", "value", "epsilon"}, seed, device,
                     Actions::discrete),
      options_(options),
      q_(new_actor(options.actor, spec_for(action_space().count())), action_space(), seed, obs_normalizer()),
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

Tensor Dqn::update(const Transitions& batch) {
  const Network& q = q_.body();
  const Tensor next_values = target_(batch.next_obs);
  const Tensor next_action = argmax(options_.double_q ? q(batch.next_obs) : next_values, -1, true);
  const Tensor next_value = squeeze(gather(next_values, -1, next_action), -1);
  const Tensor target = detach(batch.reward + options_.gamma * (1 - batch.terminated) * next_value);

  const Tensor value = squeeze(gather(q(batch.obs), -1, batch.action.to(DType::int64)), -1);
  const Tensor loss = nn::huber_loss(value, target);
  optimizer_step(adam_, loss, options_.learning_rate, options_.max_grad_norm);
  return stack({loss, mean(value), epsilon()});
}

}  // namespace tachy::rl
