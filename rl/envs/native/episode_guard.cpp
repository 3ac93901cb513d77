#include <cmath>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/envs/native/episode_guard.h>

namespace tachy::rl::detail {

using tachy::detail::refuse;

EpisodeGuard::EpisodeGuard(std::string_view id, const Space& observations, Space actions, int time_limit)
    : id_(id),
      actions_(std::move(actions)),
      observation_size_(observations.size()),
      time_limit_(time_limit) {}

void EpisodeGuard::start(std::span<const float> observation) {
  check_size("observation", observation, observation_size_);
  steps_ = 0;
  phase_ = Phase::running;
}

void EpisodeGuard::check_step(std::span<const float> action, std::span<const float> observation) const {
  if (phase_ == Phase::unstarted) refuse("{}: step() was called before reset()", id_);
  if (phase_ == Phase::ended) refuse("{}: the episode has ended; call reset() before the next step()", id_);
  check_size("action", action, actions_.size());
  check_size("observation", observation, observation_size_);
  for (size_t i = 0; i < action.size(); ++i) {
    if (std::isnan(action[i])) refuse("{}: dimension {} of the action is NaN", id_, i);
  }
  const float choice = action[0];
  if (actions_.is_discrete() && (choice < 0 || choice > actions_.high()[0] || choice != std::floor(choice))) {
    refuse("{}: the action must be a whole number from 0 to {}, not {}", id_, actions_.count() - 1, choice);
  }
}

Outcome EpisodeGuard::finish_step(double reward, bool terminated) {
  const bool truncated = ++steps_ >= time_limit_;
  if (terminated || truncated) phase_ = Phase::ended;
  return {.reward = reward, .terminated = terminated, .truncated = truncated};
}

void EpisodeGuard::check_size(std::string_view what, std::span<const float> values, size_t size) const {
  if (values.size() != size) refuse("{}: the {} must have size {}, not {}", id_, what, size, values.size());
}

}  // namespace tachy::rl::detail
