#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/policies/action_bounds.h>

namespace tachy::rl::detail {
namespace {

using experiment::detail::tensor_in;

/// A bound in float64 may have been rounded to either of two neighbouring floats.
bool are_same_bounds(const std::vector<float>& first, const std::vector<float>& second) {
  return std::ranges::equal(first, second, [](float a, float b) { return std::nextafter(a, b) == b; });
}

std::string bounds_text(std::vector<float> bounds) {
  for (float& bound : bounds) bound = std::abs(bound) == FLT_MAX ? bound * INFINITY : bound;
  if (std::ranges::count(bounds, bounds.front()) == std::ssize(bounds))
    return fmt::format("{}", bounds.front());
  return fmt::format("{}", bounds);
}

std::string with_bounds(const Space& space) {
  if (std::ranges::count(space.counts(), 0) == 0) return to_string(space);
  return fmt::format("{} from {} to {}", to_string(space), bounds_text(space.low()),
                     bounds_text(space.high()));
}

}  // namespace

NamedTensors action_bounds(const Space& actions) {
  return {{"action_low", clamp(Tensor::from(actions.low()), -FLT_MAX, FLT_MAX)},
          {"action_high", clamp(Tensor::from(actions.high()), -FLT_MAX, FLT_MAX)}};
}

Space actions_in(const NamedTensors& tensors, bool is_discrete) {
  const Tensor& high = tensor_in(tensors, "action_high");
  if (is_discrete) return Space::discrete(high.item<int64_t>() + 1);
  return Space::box(tensor_in(tensors, "action_low").to_vector<float>(), high.to_vector<float>());
}

void require_same_actions(const Space& of_policy, const Space& of_env) {
  if (of_policy.counts() == of_env.counts() && are_same_bounds(of_policy.low(), of_env.low()) &&
      are_same_bounds(of_policy.high(), of_env.high()))
    return;
  tachy::detail::refuse("the policy's actions are {}, and the environment's are {}", with_bounds(of_policy),
                        with_bounds(of_env));
}

void check_action_bounds(const NamedTensors& bounds, const Space& of_env) {
  if (bounds.empty()) return;
  // The bounds do not say which numbers are choices. If that differs, the weights will not fit.
  const Space box = actions_in(bounds, false);
  if (are_same_bounds(box.low(), of_env.low()) && are_same_bounds(box.high(), of_env.high())) return;
  require_same_actions(actions_in(bounds, of_env.is_discrete() && box.low() == of_env.low()), of_env);
}

}  // namespace tachy::rl::detail
