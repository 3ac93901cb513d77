#pragma once

#include <memory>
#include <optional>

#include <tachy/rl/env.h>

namespace tachy::rl {

/// Where a pendulum is: radians from upright, and radians per second.
struct PendulumState {
  double angle = 0;
  double speed = 0;
};

/// Gymnasium's Pendulum-v1: swing a rod upright with a weak motor. Observations are the cosine and sine of
/// the angle, and the speed; the action is a torque, clipped to [-2, 2]. Episodes are truncated at 200 steps.
/// They begin in a random state, or always in `start` if it is given.
std::unique_ptr<Env> make_pendulum(std::optional<PendulumState> start = std::nullopt);

}  // namespace tachy::rl
