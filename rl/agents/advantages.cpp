#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/rl/agents/advantages.h>
#include <tachy/rl/rollout_agent.h>

namespace tachy::rl {

std::vector<float> detail::generalized_advantages(std::span<const ValuedStep> steps, int64_t n_envs,
                                                  double gamma, double lambda) {
  std::vector<float> advantages(steps.size());
  for (int64_t i = std::ssize(steps) - 1; i >= 0; --i) {
    const auto& [reward, value, next_value, ends] = steps[i];
    const double later = ends || i + n_envs >= std::ssize(steps) ? 0 : advantages[i + n_envs];
    advantages[i] = static_cast<float>(reward + gamma * next_value - value + gamma * lambda * later);
  }
  return advantages;
}

Tensor standardized(const Tensor& advantage) {
  const tachy::detail::Rows rows = tachy::detail::current_shard();
  if (rows.count == rows.total)
    return advantage.numel() < 2 ? advantage : (advantage - mean(advantage)) / (stddev(advantage) + 1e-8);
  const Tensor exact = advantage.to(DType::float64);
  const Tensor moments = mean_over_ranks(stack({mean(exact), mean(square(exact))}));
  const double count = tachy::detail::count_over_ranks(advantage.numel());
  const Tensor deviation = sqrt(relu(moments[1] - square(moments[0])) * (count / (count - 1)));
  return ((exact - moments[0]) / (deviation + 1e-8)).to(advantage.dtype());
}

}  // namespace tachy::rl
