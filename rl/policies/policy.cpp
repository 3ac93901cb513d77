#include <algorithm>
#include <cmath>
#include <limits>
#include <typeinfo>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/policies/model_file.h>
#include <tachy/rl/policy.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

Device device_of(const Network& network) {
  const std::vector<Tensor> parameters = network.parameters();
  return parameters.empty() ? Device() : parameters.front().device();
}

/// An Mlp holds no C++ value that could change, so predict() need never stop to record it again.
CompileOptions compile_options_for(const Network& network) {
  const nn::Module& module = network.module();
  return {.recheck = typeid(module) != typeid(nn::Mlp)};
}

Tensor as_actions(const Tensor& choices) { return unsqueeze(choices, -1).to(DType::float32); }

}  // namespace

Policy::Policy(int64_t observation_size, Space actions, Device device, int64_t observation_choices,
               const CompileOptions& compile_options)
    : actions_(std::move(actions)),
      observation_choices_(observation_choices),
      observation_(zeros({observation_size}, DType::float32, device)),
      greedy_([this] { return act(observation_, true); }, compile_options),
      sampled_([this] { return act(observation_, false); }, compile_options) {}

void Policy::predict(std::span<const float> observation, std::span<float> action, bool greedy) const {
  if (std::ssize(observation) != observation_size() || std::ssize(action) != actions_.size()) {
    refuse("predict: the observation and action must have sizes {} and {}, not {} and {}", observation_size(),
           actions_.size(), observation.size(), action.size());
  }
  for (size_t i = 0; i < observation.size(); ++i) {
    if (!std::isfinite(observation[i]))
      refuse("predict: the observation is {} in dimension {}",
             std::isnan(observation[i]) ? "NaN" : "infinite", i);
  }
  if (observation_choices_ > 0) {
    const double choice = observation[0];
    if (choice < 0 || choice >= static_cast<double>(observation_choices_) || choice != std::floor(choice))
      refuse("predict: the observation {} is none of the {} choices", observation[0], observation_choices_);
  }
  observation_.copy_from(observation);
  (greedy ? greedy_ : sampled_)().copy_to(action);
  if (std::ranges::any_of(action, [](float value) { return std::isnan(value); }))
    tachy::detail::fail("predict: the policy's action is NaN; the observation or the weights are too large");
}

ActionScale::ActionScale(const Space& actions, std::string_view user, Device device)
    : low_(Tensor::from(actions.low()).to(device)), high_(Tensor::from(actions.high()).to(device)) {
  if (actions.is_discrete())
    refuse("{} needs continuous actions, and the environment's are {}; DQN, PPO, TRPO and VPG take those",
           user, to_string(actions));
  for (int64_t i = 0; i < actions.size(); ++i) {
    const float low = actions.low()[i];
    const float high = actions.high()[i];
    if (std::max(std::abs(low), std::abs(high)) < std::numeric_limits<float>::max()) continue;
    refuse(
        "{} needs bounded actions, but dimension {} runs from {} to {}; give it finite bounds, or use PPO, "
        "TRPO or VPG",
        user, i, low, high);
  }
}

Tensor ActionScale::operator()(const Tensor& unit) const {
  return clamp(0.5 * (1 - unit) * low_ + 0.5 * (1 + unit) * high_, low_, high_);
}

NetworkPolicy::NetworkPolicy(std::string kind, Network body, const Space& actions, uint64_t seed,
                             Normalizer normalizer)
    : Policy(body.spec().is_one_hot ? 1 : body.spec().observation.numel(), actions, device_of(body),
             body.spec().is_one_hot ? body.spec().observation.numel() : 0, compile_options_for(body)),
      kind_(std::move(kind)),
      body_(std::move(body)),
      normalizer_(std::move(normalizer)),
      rng_(detail::seed_for(detail::Stream::predictions, seed), device_of(body_)) {
  if (const int64_t outputs = detail::outputs_for(kind_, actions); body_.spec().outputs != outputs)
    refuse("a {} policy needs {} outputs for {}, not {}", kind_, outputs, to_string(actions),
           body_.spec().outputs);
}

Tensor NetworkPolicy::act(const Tensor& observations, bool greedy) const {
  const nn::InMode mode(body_.module(), false);
  return choose(normalizer_(observations), greedy);
}

TensorFile NetworkPolicy::model() const { return detail::model_file(kind_, *this, normalizer_); }

SquashedGaussianPolicy::SquashedGaussianPolicy(Network network, const Space& actions, uint64_t seed,
                                               Normalizer normalizer)
    : NetworkPolicy(detail::kSquashedGaussian, std::move(network), actions, seed, std::move(normalizer)),
      scale_(actions, "a squashed Gaussian policy", device()) {}

nn::SquashedNormal SquashedGaussianPolicy::distribution(const Tensor& observations) const {
  const std::vector<Tensor> halves =
      split(body()(observations), {action_space().size(), action_space().size()}, -1);
  return nn::SquashedNormal(nn::Normal::with_log_stddev(halves[0], clamp(halves[1], -20, 2)));
}

Tensor SquashedGaussianPolicy::choose(const Tensor& obs, bool greedy) const {
  const nn::SquashedNormal actions = distribution(obs);
  return scale_(greedy ? actions.median() : actions.sample(rng()).value);
}

DeterministicPolicy::DeterministicPolicy(Network network, const Space& actions, Normalizer normalizer)
    : NetworkPolicy(detail::kDeterministic, std::move(network), actions, 0, std::move(normalizer)),
      scale_(actions, "a deterministic policy", device()) {}

Tensor DeterministicPolicy::operator()(const Tensor& obs) const { return tanh(body()(obs)); }

Tensor DeterministicPolicy::choose(const Tensor& obs, bool /*greedy*/) const { return scale_((*this)(obs)); }

GreedyPolicy::GreedyPolicy(Network network, const Space& actions, uint64_t seed, Normalizer normalizer)
    : NetworkPolicy(detail::kGreedy, std::move(network), actions, seed, std::move(normalizer)) {}

Tensor GreedyPolicy::explore(const Tensor& obs, const Operand& epsilon, const Rng& rng) const {
  const Tensor best = argmax(body()(obs));
  const Tensor is_random = rng.uniform(best.shape()) < epsilon;
  return as_actions(where(is_random, rng.integers(best.shape(), action_space().count()), best));
}

Tensor GreedyPolicy::choose(const Tensor& obs, bool greedy) const {
  return greedy ? as_actions(argmax(body()(obs))) : explore(obs, 0.05, rng());
}

Tensor ActionDistribution::mode() const { return is_discrete() ? as_actions(argmax(outputs_)) : outputs_; }

Tensor ActionDistribution::sample(const Rng& rng) const {
  return detach(is_discrete() ? as_actions(nn::Categorical(outputs_).sample(rng)) : normal().sample(rng));
}

Tensor ActionDistribution::log_prob(const Tensor& action) const {
  if (is_discrete()) return nn::Categorical(outputs_).log_prob(squeeze(action, -1).to(DType::int64));
  return sum(normal().log_prob(action), -1);
}

Tensor ActionDistribution::entropy() const {
  return is_discrete() ? nn::Categorical(outputs_).entropy() : sum(normal().entropy(), -1);
}

Tensor ActionDistribution::kl_divergence(const ActionDistribution& other) const {
  if (is_discrete()) return nn::kl_divergence(nn::Categorical(outputs_), nn::Categorical(other.outputs_));
  return sum(nn::kl_divergence(normal(), other.normal()), -1);
}

StochasticPolicy::StochasticPolicy(Network network, const Space& actions, double log_stddev, uint64_t seed,
                                   Normalizer normalizer)
    : NetworkPolicy(actions.is_discrete() ? detail::kCategorical : detail::kGaussian, std::move(network),
                    actions, seed, std::move(normalizer)),
      log_stddev_(full({actions.is_discrete() ? 0 : actions.size()}, log_stddev, DType::float32, device())),
      low_(detach(Tensor::from(actions.low()).to(device()))),
      high_(detach(Tensor::from(actions.high()).to(device()))) {}

std::vector<Tensor> StochasticPolicy::parameters() const {
  std::vector<Tensor> all = body().parameters();
  if (!action_space().is_discrete()) all.push_back(log_stddev_);
  return all;
}

NamedTensors StochasticPolicy::state() const {
  NamedTensors all = body().state();
  if (!action_space().is_discrete() && !all.emplace("log_std", log_stddev_).second)
    refuse("an actor's network may not have a tensor named log_std");
  return all;
}

Tensor StochasticPolicy::choose(const Tensor& obs, bool greedy) const {
  const ActionDistribution actions = distribution(obs);
  return clamp(greedy ? actions.mode() : actions.sample(rng()), low_, high_);
}

}  // namespace tachy::rl
