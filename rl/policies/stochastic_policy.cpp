#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/policies/mlp_head.h>
#include <tachy/rl/policies/model_file.h>

namespace tachy::rl {
namespace {

int64_t real_numbers(const Space& actions) { return std::ranges::count(actions.counts(), 0); }

}  // namespace

StochasticPolicy::StochasticPolicy(Network network, const Space& actions, double log_stddev, uint64_t seed,
                                   Normalizer normalizer)
    : NetworkPolicy(actions.mask_size() > 0 ? detail::kCategorical : detail::kGaussian, std::move(network),
                    actions, seed, std::move(normalizer)),
      log_stddev_(
          full({detail::uses_sde(body()) ? 0 : real_numbers(actions)}, log_stddev, DType::float32, device())),
      low_(detach(Tensor::from(actions.low()).to(device()))),
      high_(detach(Tensor::from(actions.high()).to(device()))) {
  require_outputs(outputs_for(actions, detail::uses_sde(body())));
}

int64_t StochasticPolicy::outputs_for(const Space& actions, bool use_sde) {
  return actions.mask_size() + (use_sde ? 2 : 1) * real_numbers(actions);
}

ActionDistribution StochasticPolicy::from_outputs(const Tensor& outputs) const {
  if (!detail::uses_sde(body())) return {outputs, log_stddev_, action_space().counts()};
  const std::vector<Tensor> halves = split(outputs, {action_space().size(), action_space().size()}, -1);
  return {halves[0], halves[1], action_space().counts()};
}

ActionDistribution StochasticPolicy::distribution(const Tensor& outputs, const Tensor& obs) const {
  return from_outputs(outputs).masked(body().action_mask(obs));
}

std::vector<Tensor> StochasticPolicy::parameters() const {
  std::vector<Tensor> all = body().parameters();
  if (log_stddev_.numel() > 0) all.push_back(log_stddev_);
  return all;
}

NamedTensors StochasticPolicy::state() const {
  NamedTensors all = body().state();
  if (log_stddev_.numel() > 0 && !all.emplace("log_std", log_stddev_).second)
    tachy::detail::refuse("an actor's network may not have a tensor named log_std");
  return all;
}

Tensor StochasticPolicy::choose(const Tensor& outputs, const Tensor& mask, bool greedy) const {
  const ActionDistribution actions = from_outputs(outputs).masked(mask);
  return clamp(greedy ? actions.mode() : actions.sample(rng()), low_, high_);
}

}  // namespace tachy::rl
