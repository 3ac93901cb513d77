#pragma once

#include <memory>
#include <optional>

#include <tachy/rl/env.h>

// Episodes of these environments begin in a random state, or always in `start` if it is given.

namespace tachy::rl {

/// A pendulum's angle from upright in radians, and its angular velocity in radians per second.
struct PendulumState {
  double angle = 0;
  double speed = 0;
};

/// Gymnasium's Pendulum-v1: swing a rod upright with a weak motor. Observations are the cosine and sine of
/// the angle, and the speed; the action is a torque, clipped to [-2, 2]. Episodes are truncated at 200 steps.
std::unique_ptr<Env> make_pendulum(std::optional<PendulumState> start = std::nullopt);

/// The cart's position in metres right of the track's middle, and the pole's angle to the right in radians.
/// `speed` and `spin` are their velocities, per second.
struct CartPoleState {
  double position = 0;
  double speed = 0;
  double angle = 0;
  double spin = 0;
};

/// Gymnasium's CartPole-v1: balance a pole by pushing its cart left (0) or right (1). Observations are the
/// state. Every step earns 1. Episodes terminate when the cart is beyond 2.4 m or the pole beyond 12 degrees,
/// and are truncated at 500 steps.
std::unique_ptr<Env> make_cart_pole(std::optional<CartPoleState> start = std::nullopt);
/// RL Zoo's CartPoleNoVel-v1: the same with 0 for both velocities in each observation, so a policy needs
/// memory.
std::unique_ptr<Env> make_cart_pole_without_velocities();

/// The first link's angle from hanging down and the second's from the line of the first, in radians; then
/// their angular velocities, per second.
struct AcrobotState {
  double shoulder = 0;
  double elbow = 0;
  double shoulder_spin = 0;
  double elbow_spin = 0;
};

/// Gymnasium's Acrobot-v1: swing up two links with a torque of -1, 0 or 1 (actions 0 to 2) at the elbow.
/// Observations are the cosine and sine of each angle, then the angular velocities. Episodes terminate when
/// the tip is more than a link's length above the shoulder, and are truncated at 500 steps. Each step costs 1
/// unless it terminates.
std::unique_ptr<Env> make_acrobot(std::optional<AcrobotState> start = std::nullopt);

/// A position in [-1.2, 0.6], with the valley's floor near -0.52, and its change per step in [-0.07, 0.07].
struct MountainCarState {
  double position = 0;
  double speed = 0;
};

/// Gymnasium's MountainCar-v0: rock a weak car out of a valley by driving left (0), coasting (1) or driving
/// right (2). Observations are the state. Every step costs 1. Episodes terminate at a position of 0.5 or more
/// unless the car is rolling back, and are truncated at 200 steps.
std::unique_ptr<Env> make_mountain_car(std::optional<MountainCarState> start = std::nullopt);

/// Gymnasium's MountainCarContinuous-v0: the action is a throttle, clipped to [-1, 1], and costs a tenth of
/// its square. The goal is at 0.45 and earns 100. Episodes are truncated at 999 steps.
std::unique_ptr<Env> make_mountain_car_continuous(std::optional<MountainCarState> start = std::nullopt);

}  // namespace tachy::rl
