#include <algorithm>
#include <bit>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/envs/space_values.h>

namespace tachy::rl::detail {
namespace {

/// The index of the first value for which `is_bad` holds, or -1. Whole blocks are tested without a branch, so
/// that the compiler vectorises the search through an image.
template <class Test>
int64_t first_bad(std::span<const float> values, Test is_bad) {
  constexpr size_t kBlock = 64;
  size_t i = 0;
  for (; i + kBlock <= values.size(); i += kBlock) {
    int any = 0;
    for (size_t k = 0; k < kBlock; ++k) any |= static_cast<int>(is_bad(values[i + k]));
    if (any != 0) break;
  }
  while (i < values.size() && !is_bad(values[i])) ++i;
  return i < values.size() ? static_cast<int64_t>(i) : -1;
}

std::string fault_in_leaf(std::span<const float> value, const Space& leaf, int64_t offset) {
  int64_t bad = -1;
  if (leaf.kind() == Space::Kind::box) {
    bad = first_non_finite(value);
  } else if (leaf.kind() == Space::Kind::bytes) {
    // Adding 2^23 rounds a byte to a whole number, which is then the low bits of the sum.
    bad = first_bad(value, [](float x) {
      return static_cast<float>(static_cast<int>(std::bit_cast<uint32_t>(x + 0x1p23F) & 0xFF)) != x;
    });
  } else {
    for (int64_t i = leaf.size() - 1; i >= 0; --i) {
      if (!(value[i] >= 0 && value[i] <= leaf.high()[i] && value[i] == std::floor(value[i]))) bad = i;
    }
  }
  if (bad < 0) return {};
  const float x = value[bad];
  if (!std::isfinite(x))
    return fmt::format("is {} in dimension {}", std::isnan(x) ? "NaN" : "infinite", offset + bad);
  return fmt::format("is {} in dimension {}, which is {}", x, offset + bad,
                     leaf.kind() == Space::Kind::bytes
                         ? "not a byte"
                         : fmt::format("none of the {} choices", leaf.counts()[bad]));
}

}  // namespace

int64_t first_non_finite(std::span<const float> values) {
  return first_bad(values, [](float x) { return (std::bit_cast<uint32_t>(x) & 0x7F800000) == 0x7F800000; });
}

std::string fault_in(std::span<const float> value, const Space& space) {
  if (space.kind() != Space::Kind::dict) return fault_in_leaf(value, space, 0);
  for (const auto& [name, offset, leaf] : space.parts()) {
    if (std::string fault = fault_in_leaf(value.subspan(offset, leaf.size()), leaf, offset); !fault.empty())
      return fault;
  }
  return {};
}

int64_t first_without_choice(std::span<const float> mask, const Space& actions) {
  for (int64_t i = 0; i < actions.size(); mask = mask.subspan(actions.counts()[i++])) {
    const int64_t count = actions.counts()[i];
    if (count > 0 && std::ranges::count(mask.first(count), 0.0F) == count) return i;
  }
  return -1;
}

int64_t first_masked(std::span<const float> action, std::span<const float> mask, const Space& actions) {
  for (int64_t i = 0; i < actions.size(); mask = mask.subspan(actions.counts()[i++])) {
    if (actions.counts()[i] > 0 && mask[static_cast<size_t>(action[i])] == 0) return i;
  }
  return -1;
}

Space unbounded_box(const std::vector<int64_t>& shape) {
  const size_t size = Space::bytes(shape).size();  // which refuses a shape that is empty or too large
  return Space::box(std::vector(size, -INFINITY), std::vector(size, INFINITY), shape);
}

Space without_bytes(const Space& space, bool keeps_images) {
  if (space.kind() == Space::Kind::bytes && !(keeps_images && space.shape().size() >= 3))
    return Space::box(space.low(), space.high(), space.shape());
  if (space.kind() != Space::Kind::dict) return space;
  std::vector<std::pair<std::string, Space>> parts;
  for (const Space::Leaf& leaf : space.leaves())
    parts.emplace_back(leaf.name, without_bytes(leaf.space, keeps_images));
  return Space::dict(parts);
}

}  // namespace tachy::rl::detail
