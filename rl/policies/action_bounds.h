#pragma once

#include <tachy/core/tensor.h>
#include <tachy/rl/env.h>

// The bounds of the actions that a policy was trained for, as models and checkpoints store them.
namespace tachy::rl::detail {

/// "action_low" and "action_high". A file holds no infinity, so the greatest float stands for it.
NamedTensors action_bounds(const Space& actions);
/// The space that action_bounds() gave these tensors for.
Space actions_in(const NamedTensors& tensors, bool is_discrete);

/// Throws, naming both spaces, unless the policy's actions are the environment's.
void require_same_actions(const Space& of_policy, const Space& of_env);
/// A checkpoint's state without its bounds, once they are found to be the environment's. Checkpoints of
/// format 1 have none.
NamedTensors without_action_bounds(NamedTensors state, const Space& of_env);

}  // namespace tachy::rl::detail
