#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/policies/model_file.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

constexpr int64_t kMaxCombinations = int64_t{1} << 24;

/// The shape of `x` with its last axis replaced by two.
Shape with_last_two(const Tensor& x, int64_t first, int64_t second) {
  Shape shape = x.shape();
  shape[-1] = first;
  shape.push_back(second);
  return shape;
}

/// A mask of all combinations, from one of each choice.
Tensor combined_mask(const Tensor& mask, const std::vector<int64_t>& counts) {
  const std::vector<Tensor> parts = split(mask != 0, counts, -1);
  Tensor all = parts.front();
  for (size_t i = 1; i < parts.size(); ++i)
    all = flatten(unsqueeze(all, -1) && unsqueeze(parts[i], -2), mask.rank() - 1);
  return all;
}

}  // namespace

GreedyPolicy::GreedyPolicy(Network network, const Space& actions, uint64_t seed, Normalizer normalizer)
    : NetworkPolicy(detail::kGreedy, std::move(network), actions, seed, std::move(normalizer)),
      count_(count_actions(actions, "a greedy policy")),
      quantiles_(std::max<int64_t>(body().spec().outputs / count_, 1)) {
  require_outputs(count_ * quantiles_);
}

int64_t GreedyPolicy::count_actions(const Space& actions, std::string_view user) {
  int64_t combinations = 1;
  for (const int64_t count : actions.counts()) {
    if (count == 0) {
      refuse("{} needs discrete actions, and the environment's are {}; PPO, A2C, TRPO and VPG take any", user,
             to_string(actions));
    }
    combinations *= count;
    if (combinations > kMaxCombinations) {
      refuse("{} has a Q-value for each combination of choices, and {} has more than {}; use PPO", user,
             to_string(actions), kMaxCombinations);
    }
  }
  return combinations;
}

// A Q-value of minus infinity is raised, so that it still beats a masked one.
Tensor GreedyPolicy::best_allowed(const Tensor& outputs, const Tensor& mask) const {
  const std::vector<int64_t>& counts = action_space().counts();
  Tensor values =
      quantiles_ == 1 ? outputs : mean(reshape(outputs, with_last_two(outputs, count_, quantiles_)), -1);
  if (mask.defined())
    values =
        where(combined_mask(mask, counts), maximum(values, std::numeric_limits<float>::lowest()), -INFINITY);
  Tensor index = argmax(values, -1, true);
  std::vector<Tensor> choices(counts.size());
  for (size_t i = counts.size() - 1; i > 0; --i) {
    choices[i] = remainder(index, counts[i]);
    index = floor_divide(index, counts[i]);
  }
  choices[0] = index;
  return (counts.size() == 1 ? index : concatenate(choices, -1)).to(DType::float32);
}

Tensor GreedyPolicy::best(const Tensor& outputs, const Tensor& obs) const {
  return best_allowed(outputs, body().action_mask(obs));
}

Tensor GreedyPolicy::select(const Tensor& outputs, const Tensor& action) const {
  const std::vector<int64_t>& counts = action_space().counts();
  const std::vector<Tensor> choices =
      split(action.to(DType::int64), std::vector<int64_t>(counts.size(), 1), -1);
  Tensor index = choices.front();
  for (size_t i = 1; i < counts.size(); ++i) index = index * counts[i] + choices[i];
  if (quantiles_ == 1) return squeeze(gather(outputs, -1, index), -1);
  return gather(outputs, -1, index * quantiles_ + arange(quantiles_, DType::int64, outputs.device()));
}

Tensor GreedyPolicy::epsilon_greedy(const Tensor& outputs, const Tensor& mask, const Operand& epsilon,
                                    const Rng& rng) const {
  Shape batch = outputs.shape();
  batch.erase(batch.rank() - 1);
  const Tensor is_random = unsqueeze(rng.uniform(batch) < epsilon, -1);
  return where(is_random, random_choices(action_space(), batch, mask, rng), best_allowed(outputs, mask));
}

Tensor GreedyPolicy::explore(const Tensor& obs, const Operand& epsilon, const Rng& rng) const {
  return epsilon_greedy(body()(obs), body().action_mask(obs), epsilon, rng);
}

Tensor GreedyPolicy::choose(const Tensor& outputs, const Tensor& mask, bool greedy) const {
  return greedy ? best_allowed(outputs, mask) : epsilon_greedy(outputs, mask, 0.05, rng());
}

TensorFile GreedyPolicy::model() const {
  TensorFile file = NetworkPolicy::model();
  if (quantiles_ > 1) file.metadata["n_quantiles"] = std::to_string(quantiles_);
  return file;
}

Tensor random_choices(const Space& actions, const Shape& batch, const Tensor& mask, const Rng& rng) {
  if (actions.is_discrete() && !mask.defined())
    return unsqueeze(rng.integers(batch, actions.count()), -1).to(DType::float32);
  Shape shape = batch;
  shape.push_back(actions.mask_size());
  const Tensor logits = zeros(shape, DType::float32, rng.state().device());
  return ActionDistribution(logits, zeros({0}), actions.counts()).masked(mask).sample(rng);
}

}  // namespace tachy::rl
