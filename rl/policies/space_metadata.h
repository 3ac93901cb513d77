#pragma once

#include <string>

#include <tachy/rl/space.h>

// The structure of a space as JSON, for a model file's metadata. The bounds of boxes are not part of it.
namespace tachy::rl::detail {

std::string space_to_json(const Space& space);
/// Boxes get their part of `low` and `high`, or no bounds if those are empty.
Space space_from_json(const std::string& text, const std::vector<float>& low = {},
                      const std::vector<float>& high = {});

}  // namespace tachy::rl::detail
