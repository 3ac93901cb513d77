#pragma once

#include <tachy/rl/agent.h>

namespace tachy::testing {

/// Replaces some tensors of an agent's state.
inline void overwrite(rl::Agent& agent, const NamedTensors& changes) {
  NamedTensors state = snapshot(agent.state());
  for (const auto& [name, value] : changes) state.at(name) = value;
  agent.load_state(state);
}

}  // namespace tachy::testing
