#pragma once

#include <vector>

#include <tachy/rl/env.h>

// Estimates of the memory that an agent takes in training, in bytes.
namespace tachy::rl::detail {

/// What the estimates depend on. The networks are taken to be Mlps with these hidden widths.
struct AgentSizes {
  const Space& observations;
  const Space& actions;
  const std::vector<int64_t>& widths;
  /// The largest batch that an update gives to a network.
  double batch_size;
};

/// An actor and `n_critics` critics, each with a target network, gradients, Adam's moments and activations.
double off_policy_bytes(const AgentSizes& sizes, int64_t n_critics);
double replay_buffer_bytes(const AgentSizes& sizes, int64_t rows);
/// An actor and a critic likewise, without targets, and a rollout of `rollout_rows` steps.
double on_policy_bytes(const AgentSizes& sizes, double rollout_rows);

}  // namespace tachy::rl::detail
