#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/map_to_vector.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/policies/space_metadata.h>

namespace tachy::rl::detail {
namespace {

using tachy::detail::refuse;

/// In the order of Space::Kind.
constexpr std::array kLeafKinds{"box", "bytes", "discrete", "multi_discrete", "multi_binary"};
constexpr std::array kPartTypes{"bool",   "int8",   "int16",   "int32",   "int64",   "uint8",   "uint16",
                                "uint32", "uint64", "float16", "float32", "float64", "float128"};

/// Calls `read` with each entry of a list in JSON.
template <class Read>
void for_each_json_entry(const std::string& text, const Read& read) {
  tachy::detail::require_shallow(text, "a space");
  try {
    const nlohmann::json entries = nlohmann::json::parse(text);
    if (!entries.is_array() || entries.empty()) refuse("it is not a list of parts");
    for (const nlohmann::json& fields : entries) read(fields);
  } catch (const nlohmann::json::exception& error) {
    refuse("{}", error.what());
  }
}

std::vector<int64_t> whole_numbers_at(const nlohmann::json& fields, const char* key) {
  const nlohmann::json& list = fields.at(key);
  if (!list.is_array() ||
      !std::all_of(list.begin(), list.end(), std::mem_fn(&nlohmann::json::is_number_integer)))
    refuse("a part's '{}' is not a list of whole numbers", key);
  return list.get<std::vector<int64_t>>();
}

Space leaf_from_json(const nlohmann::json& fields, int64_t most) {
  const auto kind = static_cast<Space::Kind>(tachy::detail::index_of_name(
      "space", fields.at("type").get<std::string>(), {kLeafKinds.begin(), kLeafKinds.end()}));
  if (kind == Space::Kind::box || kind == Space::Kind::bytes) {
    const std::vector<int64_t> shape = whole_numbers_at(fields, "shape");
    numbers_in(shape, most);
    if (kind == Space::Kind::box) return unbounded_box(shape);
    const nlohmann::json& high = fields.at("high");
    if (!high.is_number_unsigned() || high.get<uint64_t>() > 255) refuse("a part's 'high' is not a byte");
    return Space::bytes(shape, high.get<int>());
  }
  const std::vector<int64_t> counts = whole_numbers_at(fields, "counts");
  const int64_t size = numbers_in({std::ssize(counts)}, most);
  Space leaf = kind == Space::Kind::discrete         ? Space::discrete(counts[0])
               : kind == Space::Kind::multi_discrete ? Space::multi_discrete(counts)
                                                     : Space::multi_binary(size);
  if (leaf.counts() != counts) refuse("a part's 'counts' are not those of {}", to_string(leaf));
  return leaf;
}

std::string part_name(const nlohmann::json& path, const std::string& role) {
  if (!path.is_array()) refuse("a part's 'path' is not a list");
  std::string name;
  for (const nlohmann::json& key : path) {
    if (name.empty() && !key.is_string()) name = role;
    name += (name.empty() ? "" : ".") + (key.is_string() ? key.get<std::string>() : key.dump());
  }
  return name.empty() ? role : name;
}

SpacePart part_from_json(const nlohmann::json& fields, const std::string& role, int64_t most) {
  SpacePart part{part_name(fields.at("path"), role), whole_numbers_at(fields, "shape"),
                 fields.at("dtype").get<std::string>(), whole_numbers_at(fields, "counts"),
                 whole_numbers_at(fields, "starts")};
  tachy::detail::index_of_name("type", part.dtype, {kPartTypes.begin(), kPartTypes.end()});
  const int64_t size = std::ranges::count(part.shape, 0) > 0 ? 0 : numbers_in(part.shape, most);
  if (part.starts.size() != part.counts.size() || (!part.counts.empty() && std::ssize(part.counts) != size))
    refuse("'{}' does not have a count and a start for each element", part.name);
  const bool is_real = part.dtype.starts_with("float");
  if (is_real && role == "observation" && fields.at("path").empty() && part.shape.size() == 1)
    part.dtype = "float32";
  if (!fields.contains("low") && !fields.contains("high")) return part;
  const auto bound = [&](const char* key) {
    Tensor values = is_real ? Tensor::from(fields.at(key).get<std::vector<double>>())
                            : Tensor::from(whole_numbers_at(fields, key));
    if (values.numel() != size) refuse("'{}' does not have a bound for each element", part.name);
    return values;
  };
  part.low = bound("low");
  part.high = bound("high");
  return part;
}

std::vector<SpacePart> described_parts(const Space& space, const std::string& role, const std::string& text) {
  std::vector<SpacePart> parts;
  int64_t end = 0;
  const auto require = [&](bool fits) {
    if (!fits) refuse("they do not fit the policy's {}", to_string(space));
  };
  for_each_json_entry(text, [&](const nlohmann::json& fields) {
    SpacePart& part = parts.emplace_back(part_from_json(fields, role, space.size()));
    // Each piece of the row has a size, and the count that the space must give its numbers.
    const auto take = [&](int64_t size, int64_t count) {
      require(size >= 0 && size <= space.size() - end);
      const auto first = space.counts().begin() + std::exchange(end, end + size);
      require(std::count(first, first + size, count) == size);
    };
    if (part.counts.empty()) return take(part.size(), 0);
    part.is_one_hot = role == "observation" && end < space.size() && space.counts()[end] == 0;
    for (const int64_t count : part.counts) {
      require(count > 0);
      part.is_one_hot ? take(count, 0) : take(1, count);
    }
  });
  require(end == space.size());
  return parts;
}

SpacePart part_of_leaf(const Space::Leaf& leaf, const std::string& role) {
  const Space& space = leaf.space;
  const bool is_observation = role == "observation";
  if (leaf.name.empty() && (space.kind() == Space::Kind::box || (space.is_discrete() && is_observation)))
    return {role, {space.size()}};
  const std::string first_key = leaf.name.substr(0, leaf.name.find('.'));
  const bool is_in_tuple = first_key.find_first_not_of("0123456789") == std::string::npos;
  SpacePart part{leaf.name.empty() ? role : is_in_tuple ? role + '.' + leaf.name : leaf.name, space.shape()};
  if (space.kind() == Space::Kind::bytes && is_observation) part.dtype = "uint8";
  if (space.mask_size() == 0) return part;
  part.dtype = "int64";
  part.counts = space.counts();
  part.starts.resize(part.counts.size());
  return part;
}

}  // namespace

int64_t numbers_in(const std::vector<int64_t>& shape, int64_t most) {
  int64_t numbers = 1;
  for (const int64_t size : shape) {
    if (size < 1) refuse("the shape [{}] is empty", fmt::join(shape, ", "));
    if (size > most / numbers)
      refuse("the shape [{}] is too large for the file's tensors", fmt::join(shape, ", "));
    numbers *= size;
  }
  return numbers;
}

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

Space space_from_json(const std::string& text, int64_t most, const std::vector<float>& low,
                      const std::vector<float>& high) {
  std::vector<std::pair<std::string, Space>> parts;
  int64_t end = 0;
  for_each_json_entry(text, [&](const nlohmann::json& fields) {
    Space leaf = leaf_from_json(fields, most - end);
    const int64_t first = std::exchange(end, end + leaf.size());
    if (leaf.kind() == Space::Kind::box && end <= std::min(std::ssize(low), std::ssize(high))) {
      leaf = Space::box({low.begin() + first, low.begin() + end}, {high.begin() + first, high.begin() + end},
                        leaf.shape());
    }
    parts.emplace_back(fields.at("name").get<std::string>(), leaf);
  });
  Space space = parts.size() == 1 && parts[0].first.empty() ? parts[0].second : Space::dict(parts);
  if (!low.empty() && (space.low() != low || space.high() != high))
    refuse("{} does not have the file's bounds", to_string(space));
  return space;
}

std::vector<SpacePart> space_parts(const Space& space, const std::string& role,
                                   const std::map<std::string, std::string>& metadata) {
  const std::string key = role + "_parts";
  if (!metadata.contains(key)) {
    return tachy::detail::map_to_vector(space.leaves(),
                                        [&](const Space::Leaf& leaf) { return part_of_leaf(leaf, role); });
  }
  try {
    return described_parts(space, role, metadata.at(key));
  } catch (const InputError& error) {
    refuse("its {} are damaged: {}", key, error.what());
  }
}

}  // namespace tachy::rl::detail
