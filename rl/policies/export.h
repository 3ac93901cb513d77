#pragma once

#include <map>

#include <tachy/rl/policy.h>

// What the ONNX and the C of a policy have in common.
namespace tachy::rl::detail {

/// The function that is exported: float32 rows of greedy actions, for rows of observations.
Tensor greedy_actions(const Policy& policy, const Tensor& observations);

/// The policy's own metadata, with the other entries of `stored`.
std::map<std::string, std::string> exported_metadata(const Policy& policy,
                                                     std::map<std::string, std::string> stored);

/// An array within an observation or an action: a Part of python/tachy/_spaces.py.
struct SpacePart {
  std::string name = "observation";
  bool is_whole = true;
  std::vector<int64_t> shape = {};
  std::string dtype = "float32";
  std::vector<int64_t> counts = {};
  std::vector<int64_t> starts = {};
  /// The bounds, given only where float32 cannot represent them exactly.
  Tensor low = {};
  Tensor high = {};
};

/// Empty if the metadata has no such key.
std::vector<SpacePart> space_parts(const std::map<std::string, std::string>& metadata,
                                   const std::string& key);

}  // namespace tachy::rl::detail
