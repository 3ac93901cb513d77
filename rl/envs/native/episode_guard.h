#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include <tachy/rl/env.h>

namespace tachy::rl::detail {

/// What the native environments share: the time limit, and the refusal of calls that make no sense. A refused
/// call changes nothing.
class EpisodeGuard {
 public:
  /// `id` begins each message and must outlive the guard.
  EpisodeGuard(std::string_view id, const Space& observations, Space actions, int time_limit);

  /// Checks the argument of reset() and starts the clock.
  void start(std::span<const float> observation);
  /// Checks the arguments of step(), and that an episode is under way.
  void check_step(std::span<const float> action, std::span<const float> observation) const;
  /// Counts a step and applies the time limit.
  Outcome finish_step(double reward, bool terminated);

 private:
  enum class Phase { unstarted, running, ended };

  void check_size(std::string_view what, std::span<const float> values, size_t size) const;

  std::string_view id_;
  Space actions_;
  size_t observation_size_;
  int time_limit_;
  int steps_ = 0;
  Phase phase_ = Phase::unstarted;
};

}  // namespace tachy::rl::detail
