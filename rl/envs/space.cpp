#include <fmt/ranges.h>

#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/space.h>

namespace tachy::rl {

using tachy::detail::refuse;

struct Space::Data {
  Kind kind;
  std::vector<float> low;
  std::vector<float> high;
  std::vector<int64_t> shape;
  std::vector<int64_t> counts;
  /// Only a dict has them.
  std::vector<Leaf> leaves = {};

  bool operator==(const Data&) const = default;
};

namespace {

/// The limit on a discrete space's size: a float represents every integer up to 2^24 exactly.
constexpr int64_t kMaxChoices = int64_t{1} << 24;
/// The limit on the numbers in a value, where the space makes its own bounds.
constexpr int64_t kMaxSpaceSize = int64_t{1} << 27;

/// Whether `shape` has `size` elements. It divides rather than multiplies, so that nothing can overflow.
bool has_numel(const std::vector<int64_t>& shape, int64_t size) {
  for (const int64_t extent : shape) {
    if (extent < 1 || size % extent != 0) return false;
    size /= extent;
  }
  return size == 1;
}

size_t checked_numel(const std::vector<int64_t>& shape) {
  double size = 1;
  for (const int64_t extent : shape) size *= static_cast<double>(std::max<int64_t>(extent, 0));
  if (size < 1 || size > kMaxSpaceSize)
    refuse("a space of shape [{}] must hold from 1 to {} numbers", fmt::join(shape, ", "), kMaxSpaceSize);
  return static_cast<size_t>(size);
}

float last_choice(std::string_view function, int64_t count) {
  if (count < 1 || count > kMaxChoices)
    refuse("Space::{}: the count must be from 1 to {}, not {}", function, kMaxChoices, count);
  return static_cast<float>(count - 1);
}

}  // namespace

Space::Space(Data data) : data_(std::make_shared<const Data>(std::move(data))) {}

Space Space::box(std::vector<float> low, std::vector<float> high, std::vector<int64_t> shape) {
  if (low.size() != high.size())
    refuse("Space::box: low has {} values but high has {}", low.size(), high.size());
  for (size_t i = 0; i < low.size(); ++i) {
    if (std::isnan(low[i]) || std::isnan(high[i]))
      refuse("Space::box: a bound of dimension {} is NaN; use an infinity for no bound", i);
    if (low[i] > high[i])
      refuse("Space::box: in dimension {}, low ({}) is above high ({})", i, low[i], high[i]);
  }
  const auto size = static_cast<int64_t>(low.size());
  if (shape.empty()) {
    shape = {size};
  } else if (!has_numel(shape, size)) {
    refuse("Space::box: shape [{}] does not fit {} bounds", fmt::join(shape, ", "), size);
  }
  return Space({Kind::box, std::move(low), std::move(high), std::move(shape), std::vector<int64_t>(size)});
}

Space Space::bytes(std::vector<int64_t> shape, int high) {
  if (high < 1 || high > 255) refuse("Space::bytes: high must be from 1 to 255, not {}", high);
  if (shape.empty()) shape = {1};
  const size_t size = checked_numel(shape);
  return Space({Kind::bytes, std::vector<float>(size), std::vector(size, static_cast<float>(high)),
                std::move(shape), std::vector<int64_t>(size)});
}

Space Space::discrete(int64_t count) {
  return Space({Kind::discrete, {0}, {last_choice("discrete", count)}, {}, {count}});
}

Space Space::multi_discrete(std::vector<int64_t> counts) {
  const int64_t size = std::ssize(counts);
  std::vector<float> high(checked_numel({size}));
  for (int64_t i = 0; i < size; ++i) high[i] = last_choice("multi_discrete", counts[i]);
  return Space({Kind::multi_discrete, std::vector<float>(size), std::move(high), {size}, std::move(counts)});
}

Space Space::multi_binary(int64_t size) {
  const size_t count = checked_numel({size});
  return Space({Kind::multi_binary,
                std::vector<float>(count),
                std::vector<float>(count, 1),
                {size},
                std::vector<int64_t>(count, 2)});
}

Space Space::dict(const std::vector<std::pair<std::string, Space>>& named) {
  if (named.empty()) refuse("Space::dict: it needs at least one part");
  Data all{Kind::dict, {}, {}, {}, {}};
  std::set<std::string> names;
  for (const auto& [name, part] : named) {
    for (const Leaf& leaf : part.leaves()) {
      const std::string path = leaf.name.empty() ? name : name + "." + leaf.name;
      if (name.empty() || !names.insert(path).second)
        refuse("Space::dict: the name '{}' is empty or taken", path);
      all.leaves.push_back({path, std::ssize(all.low) + leaf.offset, leaf.space});
    }
    all.low.insert(all.low.end(), part.low().begin(), part.low().end());
    all.high.insert(all.high.end(), part.high().begin(), part.high().end());
    all.counts.insert(all.counts.end(), part.counts().begin(), part.counts().end());
  }
  all.shape = {std::ssize(all.low)};
  return Space(std::move(all));
}

Space Space::tuple(const std::vector<Space>& spaces) {
  std::vector<std::pair<std::string, Space>> named;
  named.reserve(spaces.size());
  for (const Space& part : spaces) named.emplace_back(std::to_string(named.size()), part);
  return dict(named);
}

Space::Kind Space::kind() const { return data_->kind; }
int64_t Space::count() const { return is_discrete() ? counts()[0] : 0; }
const std::vector<int64_t>& Space::counts() const { return data_->counts; }
int64_t Space::mask_size() const { return std::reduce(counts().begin(), counts().end()); }
const std::vector<int64_t>& Space::shape() const { return data_->shape; }
const std::vector<float>& Space::low() const { return data_->low; }
const std::vector<float>& Space::high() const { return data_->high; }
const std::vector<Space::Leaf>& Space::parts() const { return data_->leaves; }

std::vector<Space::Leaf> Space::leaves() const {
  return kind() == Kind::dict ? parts() : std::vector{Leaf{"", 0, *this}};
}

bool Space::operator==(const Space& other) const { return data_ == other.data_ || *data_ == *other.data_; }

std::string to_string(const Space& space) {
  switch (space.kind()) {
    case Space::Kind::box: return fmt::format("Box({})", fmt::join(space.shape(), ", "));
    case Space::Kind::bytes: return fmt::format("Bytes({})", fmt::join(space.shape(), ", "));
    case Space::Kind::discrete: return fmt::format("Discrete({})", space.count());
    case Space::Kind::multi_discrete:
      return fmt::format("MultiDiscrete({})", fmt::join(space.counts(), ", "));
    case Space::Kind::multi_binary: return fmt::format("MultiBinary({})", space.size());
    case Space::Kind::dict: break;
  }
  std::vector<std::string> parts;
  for (const Space::Leaf& leaf : space.leaves()) parts.push_back(leaf.name + ": " + to_string(leaf.space));
  return fmt::format("Dict({})", fmt::join(parts, ", "));
}

}  // namespace tachy::rl
