#pragma once

#include <map>

#include <tachy/rl/policies/space_metadata.h>
#include <tachy/rl/policy.h>

namespace tachy::rl::detail {

/// A policy's greedy decision as a function of arrays, which the ONNX and the C both hold.
class ExportedPolicy {
 public:
  /// `stored` adds to the policy's own metadata.
  ExportedPolicy(const Policy& policy, std::map<std::string, std::string> stored);

  /// Takes [batch, size] for each of `observation` and then of `further_inputs`, and gives that for each of
  /// `action` and then of `further_outputs`. Both are float32, but for choices, which may be int64, and
  /// flags, which may be bytes or bools.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  std::map<std::string, std::string> metadata;
  std::vector<SpacePart> observation;
  std::vector<SpacePart> action;
  /// "action_mask" if the policy uses masks, and then "state" and "episode_start" if it has memory.
  std::vector<SpacePart> further_inputs;
  /// "next_state" if it has memory.
  std::vector<SpacePart> further_outputs;

 private:
  const Policy& policy_;
};

}  // namespace tachy::rl::detail
