#pragma once

#include <memory>

#include <tachy/rl/env.h>

namespace tachy::rl {

/// Gymnasium's LunarLander-v3, with default gravity and no wind: land a craft on a pad. The actions are
/// 0 coast, 1 left engine, 2 main engine and 3 right engine. An episode terminates when the craft crashes,
/// leaves by a side or comes to rest, and is truncated at 1,000 steps.
std::unique_ptr<Env> make_lunar_lander();

/// Gymnasium's LunarLanderContinuous-v3: the same task with two throttles, clipped to [-1, 1]. The first
/// fires the main engine above 0; the second fires the left engine below -0.5 and the right one above 0.5.
std::unique_ptr<Env> make_lunar_lander_continuous();

}  // namespace tachy::rl
