#pragma once

#include <span>

#include <tachy/rl/space.h>

// Checks on the values of a space, and on action masks.
namespace tachy::rl::detail {

/// What is wrong with `value`, to follow "the observation": "is NaN in dimension 3"; empty if nothing is. A
/// box's bounds are not checked, since tasks commonly leave them.
std::string fault_in(std::span<const float> value, const Space& space);
/// The position of the first NaN or infinity, or -1.
int64_t first_non_finite(std::span<const float> values);

/// The first float of an action that has no allowed choice under `mask`; -1 if each has one.
int64_t first_without_choice(std::span<const float> mask, const Space& actions);
/// The first float of `action` whose choice `mask` forbids; -1 if there is none.
int64_t first_masked(std::span<const float> action, std::span<const float> mask, const Space& actions);

/// A box without bounds.
Space unbounded_box(const std::vector<int64_t>& shape);
/// `space` with a box in place of each leaf of bytes, or with `keeps_images` of each that has under three
/// axes.
Space without_bytes(const Space& space, bool keeps_images);

}  // namespace tachy::rl::detail
