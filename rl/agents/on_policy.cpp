#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/on_policy.h>

namespace tachy::rl {

Network OnPolicyAgent::new_stochastic_actor(const NetworkMaker& maker, double log_std_init) {
  if (std::ranges::count(action_space().counts(), 0) == 0 && log_std_init != 0)
    tachy::detail::refuse("log_std_init is for continuous actions, and these are {}",
                          to_string(action_space()));
  // A small last layer starts the policy near uniform, as in Stable-Baselines3.
  return new_actor(maker, spec_for(StochasticPolicy::outputs_for(action_space(), actor_mlp().use_sde)),
                   actor_mlp().init == nn::Init::orthogonal ? 0.01 : 1);
}

void OnPolicyAgent::register_log_std() {
  if (actor_.parameters().size() > actor_.body().parameters().size())
    add_tensor("actor.log_std", Role::weights, actor_.state().at("log_std"));
}

std::vector<Tensor> OnPolicyAgent::parameters() const {
  std::vector<Tensor> all = actor_.parameters();
  for (const Tensor& parameter : critic_.parameters()) all.push_back(parameter);
  return all;
}

Tensor OnPolicyAgent::value(const Tensor& obs) const { return squeeze(critic_(obs), -1); }

std::pair<ActionDistribution, Tensor> OnPolicyAgent::distribution_and_value(const Tensor& obs) const {
  const std::vector<Tensor> outputs = forward_all({actor_.body(), critic_}, obs);
  return {actor_.distribution(outputs[0], obs), squeeze(outputs[1], -1)};
}

std::pair<Tensor, Tensor> OnPolicyAgent::explore(const Tensor& obs) {
  const ActionDistribution actions = actor_.distribution(obs);
  const Tensor action = actor_mlp().use_sde
                            ? detach(actions.mode() + exp(actions.log_stddev()) * exploration_noise(obs))
                            : actions.sample(rng());
  return {action, actions.log_prob(action)};
}

}  // namespace tachy::rl
