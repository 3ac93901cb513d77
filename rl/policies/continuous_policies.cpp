// The policies that squash a network's outputs into bounded actions.

#include <algorithm>
#include <cmath>
#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/policies/mlp_head.h>
#include <tachy/rl/policies/model_file.h>

namespace tachy::rl {

using tachy::detail::refuse;

ActionScale::ActionScale(const Space& actions, std::string_view user, Device device)
    : low_(Tensor::from(actions.low()).to(device)), high_(Tensor::from(actions.high()).to(device)) {
  if (actions.mask_size() > 0)
    refuse("{} needs continuous actions, and the environment's are {}; PPO, A2C, TRPO and VPG take any", user,
           to_string(actions));
  for (int64_t i = 0; i < actions.size(); ++i) {
    const float low = actions.low()[i];
    const float high = actions.high()[i];
    if (std::max(std::abs(low), std::abs(high)) < std::numeric_limits<float>::max()) continue;
    refuse(
        "{} needs bounded actions, but dimension {} runs from {} to {}; give it finite bounds, or use PPO, "
        "A2C, TRPO or VPG",
        user, i, low, high);
  }
}

Tensor ActionScale::operator()(const Tensor& unit) const {
  return clamp(0.5 * (1 - unit) * low_ + 0.5 * (1 + unit) * high_, low_, high_);
}

SquashedGaussianPolicy::SquashedGaussianPolicy(Network network, const Space& actions, uint64_t seed,
                                               Normalizer normalizer)
    : NetworkPolicy(detail::kSquashedGaussian, std::move(network), actions, seed, std::move(normalizer)),
      scale_(actions, "a squashed Gaussian policy", device()) {
  require_outputs(2 * actions.size());
}

// State-dependent noise is small at first, so the means are clipped to keep the tanh from saturating, as in
// Stable-Baselines3.
nn::SquashedNormal SquashedGaussianPolicy::from_outputs(const Tensor& outputs) const {
  const std::vector<Tensor> halves = split(outputs, {action_space().size(), action_space().size()}, -1);
  const Tensor means = detail::uses_sde(body()) ? clamp(halves[0], -2, 2) : halves[0];
  return nn::SquashedNormal(nn::Normal::with_log_stddev(means, clamp(halves[1], -20, 2)));
}

Tensor SquashedGaussianPolicy::choose(const Tensor& outputs, const Tensor& /*mask*/, bool greedy) const {
  const nn::SquashedNormal actions = from_outputs(outputs);
  return scale_(greedy ? actions.median() : actions.sample(rng()).value);
}

DeterministicPolicy::DeterministicPolicy(Network network, const Space& actions, Normalizer normalizer)
    : NetworkPolicy(detail::kDeterministic, std::move(network), actions, 0, std::move(normalizer)),
      scale_(actions, "a deterministic policy", device()) {
  require_outputs(actions.size());
}

Tensor DeterministicPolicy::operator()(const Tensor& obs) const { return tanh(body()(obs)); }

Tensor DeterministicPolicy::choose(const Tensor& outputs, const Tensor& /*mask*/, bool /*greedy*/) const {
  return scale_(tanh(outputs));
}

}  // namespace tachy::rl
