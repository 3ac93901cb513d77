#pragma once

#include <map>
#include <string>

#include <tachy/core/tensor.h>
#include <tachy/rl/space.h>

// How a model file's metadata describes spaces. What is read from it may be damaged.
namespace tachy::rl::detail {

/// The structure of a space as JSON. The bounds of boxes are not part of it.
std::string space_to_json(const Space& space);
/// Refuses a space of more than `most` numbers before it allocates any. Boxes get their part of `low` and
/// `high`, or no bounds if those are empty.
Space space_from_json(const std::string& text, int64_t most, const std::vector<float>& low = {},
                      const std::vector<float>& high = {});
/// The product of `shape`, which must be from 1 to `most`.
int64_t numbers_in(const std::vector<int64_t>& shape, int64_t most);

/// An array within an observation or an action, as its user sees it: a Part of python/tachy/_spaces.py.
struct SpacePart {
  int64_t size() const { return Shape(shape).numel(); }

  /// Its keys and indices, joined by dots, as in "arm.angle" and "observation.0".
  std::string name;
  std::vector<int64_t> shape;
  std::string dtype = "float32";
  /// For choices: the count and the first value of each element.
  std::vector<int64_t> counts = {};
  std::vector<int64_t> starts = {};
  /// Whether the policy's row has the choices as one-hot vectors, and not as indices.
  bool is_one_hot = false;
  /// The bounds, given only where float32 cannot represent them exactly.
  Tensor low = {};
  Tensor high = {};
};

/// The arrays of a policy's `space`, whose `role` is "observation" or "action". They are Gymnasium's if the
/// metadata has ROLE_parts, which are refused unless they fit the space.
std::vector<SpacePart> space_parts(const Space& space, const std::string& role,
                                   const std::map<std::string, std::string>& metadata);

}  // namespace tachy::rl::detail
