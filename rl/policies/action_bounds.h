#pragma once

#include <tachy/core/tensor.h>
#include <tachy/rl/env.h>

// The bounds of the actions that a policy was trained for, as models and checkpoints store them.
namespace tachy::rl::detail {

/// "action_low" and "action_high". A file holds no infinity, so the largest float represents it.
NamedTensors action_bounds(const Space& actions);
/// The inverse of action_bounds().
Space actions_in(const NamedTensors& tensors, bool is_discrete);

/// Throws, naming both spaces, unless the policy's actions are the environment's.
void require_same_actions(const Space& of_policy, const Space& of_env);
/// Likewise for the action_bounds() in a checkpoint. If it records none, any environment is accepted.
void check_action_bounds(const NamedTensors& bounds, const Space& of_env);

}  // namespace tachy::rl::detail
