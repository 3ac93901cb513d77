#include <cmath>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/envs/native/native_env.h>

namespace tachy::rl::detail {

using tachy::detail::refuse;

NativeEnv::NativeEnv(std::string_view id, int time_limit, Space observations, Space actions)
    : id_(id),
      time_limit_(time_limit),
      observations_(std::move(observations)),
      actions_(std::move(actions)) {}

void NativeEnv::reset(uint64_t seed, std::span<float> observation) {
  check_size("observation", observation, observations_);
  steps_ = 0;
  phase_ = Phase::running;
  reset_task(seed, observation);
}

Outcome NativeEnv::step(std::span<const float> action, std::span<float> observation) {
  if (phase_ == Phase::unstarted) refuse("{}: step() was called before reset()", id_);
  if (phase_ == Phase::ended) refuse("{}: the episode has ended; call reset() before the next step()", id_);
  check_size("action", action, actions_);
  check_size("observation", observation, observations_);
  for (size_t i = 0; i < action.size(); ++i) {
    if (std::isnan(action[i])) refuse("{}: dimension {} of the action is NaN", id_, i);
  }
  const float choice = action[0];
  if (actions_.is_discrete() && (choice < 0 || choice > actions_.high()[0] || choice != std::floor(choice)))
    refuse("{}: the action must be a whole number from 0 to {}, not {}", id_, actions_.count() - 1, choice);
  Outcome outcome = step_task(action, observation);
  outcome.truncated = ++steps_ >= time_limit_;
  if (outcome.terminated || outcome.truncated) phase_ = Phase::ended;
  return outcome;
}

void NativeEnv::check_size(std::string_view what, std::span<const float> values, const Space& space) const {
  if (std::ssize(values) != space.size())
    refuse("{}: the {} must have size {}, not {}", id_, what, space.size(), values.size());
}

}  // namespace tachy::rl::detail
