#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/sac.h>

namespace tachy::rl {
namespace {

OffPolicyAgent::Loop loop_of(const SacOptions& o) {
  return {o.buffer_size, o.learning_starts, o.batch_size, o.train_freq, o.gradient_steps};
}

/// Refuses, before anything is made, what would run out of memory in the first update.
const SacOptions& if_it_fits(const SacOptions& options, int64_t inputs, Device device) {
  double weights = 0;
  auto width = static_cast<double>(inputs);
  double units = width;
  for (const int64_t next : options.net_arch) {
    weights += width * static_cast<double>(next);
    units += width = static_cast<double>(next);
  }
  // Three networks with two moments and a gradient, and two targets. Activations are kept for three, with
  // gradients.
  const double floats = 14 * weights + 5 * static_cast<double>(options.batch_size) * (units + 4);
  require_memory(floats * sizeof(float), "networks of these widths (net_arch) and this batch_size", device);
  return options;
}

}  // namespace

Sac::Critics::Critics(nn::Mlp first, nn::Mlp second)
    : first_(add_module("q1", std::move(first))), second_(add_module("q2", std::move(second))) {}

std::pair<Tensor, Tensor> Sac::Critics::operator()(const Tensor& obs, const Tensor& action) const {
  const Tensor input = concatenate({obs, action}, -1);
  return {squeeze(first_(input), -1), squeeze(second_(input), -1)};
}

Tensor Sac::Critics::min_q(const Tensor& obs, const Tensor& action) const {
  const auto [q1, q2] = (*this)(obs, action);
  return minimum(q1, q2);
}

Sac::Sac(std::unique_ptr<Env> env, const SacOptions& options, uint64_t seed, Device device)
    : OffPolicyAgent("SAC", std::move(env), loop_of(experiment::checked(options)),
                     {"critic_loss", "actor_loss", "ent_coef"}, seed, device),
      options_(if_it_fits(options, observation_space().size() + action_space().size(), device)),
      actor_(make_network(observation_space().size(), 2 * action_space().size()), action_space(), seed),
      critics_(make_critics()),
      targets_(make_critics()),
      log_alpha_(zeros({}, DType::float32, device)),
      actor_adam_(actor_.network().parameters(), {.learning_rate = options.learning_rate}),
      critic_adam_(critics_.parameters(), {.learning_rate = options.learning_rate}),
      alpha_adam_({log_alpha_}, {.learning_rate = options.learning_rate}) {
  targets_.load_state(critics_.state());
  record_options(options);
}

nn::Mlp Sac::make_network(int64_t inputs, int64_t outputs) const {
  std::vector<int64_t> sizes = options_.net_arch;
  sizes.insert(sizes.begin(), inputs);
  sizes.push_back(outputs);
  return {sizes, options_.activation, rng(), options_.init};
}

Sac::Critics Sac::make_critics() const {
  const int64_t inputs = observation_space().size() + action_space().size();
  return {make_network(inputs, 1), make_network(inputs, 1)};
}

std::pair<Tensor, Tensor> Sac::sample(const Tensor& obs) const {
  const auto [action, log_prob] = actor_.distribution(obs).sample(rng());
  return {action, sum(log_prob, -1)};
}

Tensor Sac::explore(const Tensor& obs) { return sample(obs).first; }

Tensor Sac::critic_loss(const Transitions& batch, const Tensor& alpha) const {
  const auto [action, log_prob] = sample(batch.next_obs);
  const Tensor next_value = targets_.min_q(batch.next_obs, action) - alpha * log_prob;
  const Tensor target = detach(batch.reward + options_.gamma * (1 - batch.terminated) * next_value);
  const auto [q1, q2] = critics_(batch.obs, batch.action);
  return 0.5 * (nn::mse_loss(q1, target) + nn::mse_loss(q2, target));
}

Tensor Sac::update(const Transitions& batch) {
  const Tensor alpha =
      options_.ent_coef ? *options_.ent_coef * ones_like(log_alpha_) : detach(exp(log_alpha_));

  const Tensor value_loss = critic_loss(batch, alpha);
  critic_adam_.minimize(value_loss);
  nn::polyak_update(targets_.parameters(), critics_.parameters(), options_.tau);

  const auto [action, log_prob] = sample(batch.obs);
  const Tensor actor_loss = mean(alpha * log_prob - critics_.min_q(batch.obs, action));
  actor_adam_.minimize(actor_loss);

  if (!options_.ent_coef) {
    const double target_entropy = options_.target_entropy.value_or(-action_space().size());
    alpha_adam_.minimize(-log_alpha_ * detach(mean(log_prob) + target_entropy));
  }
  return stack({value_loss, actor_loss, alpha});
}

NamedTensors Sac::learned() const {
  NamedTensors tensors{{"log_ent_coef", log_alpha_}};
  tensors.merge(with_prefix("actor.", actor_.network().state()));
  tensors.merge(with_prefix("critics.", critics_.state()));
  tensors.merge(with_prefix("targets.", targets_.state()));
  tensors.merge(with_prefix("actor_adam.", actor_adam_.state()));
  tensors.merge(with_prefix("critic_adam.", critic_adam_.state()));
  tensors.merge(with_prefix("ent_coef_adam.", alpha_adam_.state()));
  return tensors;
}

}  // namespace tachy::rl
