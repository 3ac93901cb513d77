#pragma once

#include <tachy/rl/env.h>

namespace tachy::rl {

/// Runs a few episodes with random actions, within their masks if it has those, and throws an InputError at
/// the first broken rule, saying where it broke and what to do. docs/environments.md lists the rules.
/// Exceptions from `env` propagate. Reset `env` before using it again.
void check_env(Env& env);

}  // namespace tachy::rl
