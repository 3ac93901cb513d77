#include <nlohmann/json.hpp>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/policies/space_metadata.h>

namespace tachy::rl::detail {
namespace {

/// In the order of Space::Kind.
constexpr std::array kLeafKinds{"box", "bytes", "discrete", "multi_discrete", "multi_binary"};

Space leaf_from_json(const nlohmann::json& fields) {
  const auto list = [&](const char* key) { return fields.at(key).get<std::vector<int64_t>>(); };
  switch (static_cast<Space::Kind>(tachy::detail::index_of_name("space", fields.at("type").get<std::string>(),
                                                                {kLeafKinds.begin(), kLeafKinds.end()}))) {
    case Space::Kind::box: return unbounded_box(list("shape"));
    case Space::Kind::bytes: return Space::bytes(list("shape"), fields.at("high").get<int>());
    case Space::Kind::discrete: return Space::discrete(fields.at("counts").at(0).get<int64_t>());
    case Space::Kind::multi_discrete: return Space::multi_discrete(list("counts"));
    default: return Space::multi_binary(std::ssize(list("counts")));
  }
}

}  // namespace

std::string space_to_json(const Space& space) {
  nlohmann::json all = nlohmann::json::array();
  for (const auto& [name, offset, leaf] : space.leaves()) {
    nlohmann::json fields{{"name", name}, {"type", kLeafKinds.at(static_cast<size_t>(leaf.kind()))}};
    if (leaf.mask_size() > 0) fields["counts"] = leaf.counts();
    if (leaf.mask_size() == 0) fields["shape"] = leaf.shape();
    if (leaf.kind() == Space::Kind::bytes) fields["high"] = static_cast<int>(leaf.high()[0]);
    all.push_back(fields);
  }
  return all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Space space_from_json(const std::string& text, const std::vector<float>& low,
                      const std::vector<float>& high) {
  tachy::detail::require_shallow(text, "a space");
  std::vector<std::pair<std::string, Space>> parts;
  int64_t end = 0;
  try {
    for (const nlohmann::json& fields : nlohmann::json::parse(text)) {
      Space leaf = leaf_from_json(fields);
      const int64_t first = std::exchange(end, end + leaf.size());
      if (leaf.kind() == Space::Kind::box && end <= std::min(std::ssize(low), std::ssize(high))) {
        leaf = Space::box({low.begin() + first, low.begin() + end},
                          {high.begin() + first, high.begin() + end}, leaf.shape());
      }
      parts.emplace_back(fields.at("name").get<std::string>(), leaf);
    }
  } catch (const nlohmann::json::exception& error) {
    tachy::detail::refuse("the description of a space is damaged: {}", error.what());
  }
  if (!low.empty() && end != std::ssize(low))
    tachy::detail::refuse("a space of {} numbers has {} bounds", end, low.size());
  return parts.size() == 1 && parts[0].first.empty() ? parts[0].second : Space::dict(parts);
}

}  // namespace tachy::rl::detail
