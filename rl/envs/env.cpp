#include <fmt/format.h>

#include <cmath>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/env.h>

namespace tachy::rl {
namespace {

/// The limit on a discrete space's size: a float represents every integer up to 2^24 exactly.
constexpr int64_t kMaxChoices = int64_t{1} << 24;

/// Whether `shape` has `size` elements. It divides rather than multiplies, so that nothing can overflow.
bool has_numel(const std::vector<int64_t>& shape, int64_t size) {
  for (const int64_t extent : shape) {
    if (extent < 1 || size % extent != 0) return false;
    size /= extent;
  }
  return size == 1;
}

}  // namespace

Space Space::box(std::vector<float> low, std::vector<float> high, std::vector<int64_t> shape) {
  if (low.size() != high.size()) {
    tachy::detail::refuse("Space::box: low has {} values but high has {}", low.size(), high.size());
  }
  for (size_t i = 0; i < low.size(); ++i) {
    if (std::isnan(low[i]) || std::isnan(high[i])) {
      tachy::detail::refuse("Space::box: a bound of dimension {} is NaN; use an infinity for no bound", i);
    }
    if (low[i] > high[i]) {
      tachy::detail::refuse("Space::box: in dimension {}, low ({}) is above high ({})", i, low[i], high[i]);
    }
  }
  const auto size = static_cast<int64_t>(low.size());
  if (shape.empty()) {
    shape = {size};
  } else if (!has_numel(shape, size)) {
    tachy::detail::refuse("Space::box: shape [{}] does not fit {} bounds", fmt::join(shape, ", "), size);
  }
  Space space;
  space.low_ = std::move(low);
  space.high_ = std::move(high);
  space.shape_ = std::move(shape);
  return space;
}

Space Space::discrete(int64_t count) {
  if (count < 1 || count > kMaxChoices) {
    tachy::detail::refuse("Space::discrete: the count must be from 1 to {}, not {}", kMaxChoices, count);
  }
  Space space;
  space.low_ = {0};
  space.high_ = {static_cast<float>(count - 1)};
  space.count_ = count;
  return space;
}

std::string to_string(const Space& space) {
  if (space.is_discrete()) return fmt::format("Discrete({})", space.count());
  return fmt::format("Box({})", fmt::join(space.shape(), ", "));
}

}  // namespace tachy::rl
