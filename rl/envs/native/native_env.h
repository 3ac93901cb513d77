#pragma once

#include <string_view>

#include <tachy/rl/env.h>

namespace tachy::rl::detail {

/// Base of the native environments. It holds the spaces, applies the time limit and validates each call, so
/// that a subclass has only the physics. An invalid call throws and changes nothing.
class NativeEnv : public Env {
 public:
  Space observation_space() const final { return observations_; }
  Space action_space() const final { return actions_; }
  bool replays_on_resume() const final { return true; }
  void reset(uint64_t seed, std::span<float> observation) final;
  Outcome step(std::span<const float> action, std::span<float> observation) final;

 protected:
  /// `id` prefixes error messages and must outlive the environment.
  NativeEnv(std::string_view id, int time_limit, Space observations, Space actions);

 private:
  enum class Phase { unstarted, running, ended };

  /// reset() and step(), with valid arguments and without the time limit.
  virtual void reset_task(uint64_t seed, std::span<float> observation) = 0;
  virtual Outcome step_task(std::span<const float> action, std::span<float> observation) = 0;
  void check_size(std::string_view what, std::span<const float> values, const Space& space) const;

  std::string_view id_;
  int time_limit_;
  Space observations_;
  Space actions_;
  int steps_ = 0;
  Phase phase_ = Phase::unstarted;
};

}  // namespace tachy::rl::detail
