// Options to and from TOML.

#include <toml++/toml.h>

#include <algorithm>
#include <set>
#include <sstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/sweep/sweep_file.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

constexpr const char* kOnlyFlags[] = {"config", "jobs", "out", "overwrite", "quiet", "stop_after"};

std::string toml_value(const OptionSet::Option& option) {
  std::string text = option.text();
  if (option.form == "N,N,...") return "[" + text + "]";
  if (option.form != "NAME" && text != "auto") return text;
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return quoted.str();
}

/// A TOML value as the text that would follow its flag; nothing for a table, a date or a nested list.
std::optional<std::string> text_of(const toml::node& node) {
  if (const auto* value = node.as_string()) return value->get();
  if (const auto* value = node.as_integer()) return fmt::format("{}", value->get());
  if (const auto* value = node.as_floating_point()) return fmt::format("{}", value->get());
  if (const auto* value = node.as_boolean()) return fmt::format("{}", value->get());
  if (!node.is_array()) return std::nullopt;
  std::string list;
  for (const toml::node& entry : *node.as_array()) {
    if (!entry.is_value()) return std::nullopt;
    list += (list.empty() ? "" : ",") + text_of(entry).value_or("?");
  }
  return list;
}

toml::table parse_table(std::string_view text, const std::string& source) {
  if (text.find('\0') != std::string_view::npos) refuse("{} is not UTF-8 text; save it as that", source);
  tachy::detail::require_shallow(text, source);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    refuse("{}, line {}: {}; lines should look like env = \"Pendulum-v1\" or seeds = \"0-4\"", source,
           error.source().begin.line, error.description());
  }
}

/// Calls `take` on each line's name and value, and prefixes its errors with the file and line.
void for_each_line(const toml::table& table, const std::string& source, std::set<std::string>& seen,
                   const std::function<void(const std::string&, const toml::node&)>& take) {
  for (const auto& [key, node] : table) {
    std::string name(key.str());
    std::ranges::replace(name, '-', '_');
    try {
      if (!seen.insert(name).second) refuse("'{}' is given twice", name);
      name == detail::kVersionKey ? detail::check_version(text_of(node).value_or("?"), "it")
                                  : take(name, node);
    } catch (const InputError& error) {
      refuse("{}, line {}: {}", source, key.source().begin.line, error.what());
    }
  }
}

std::string value_of(const std::string& name, const toml::node& node) {
  const std::optional<std::string> value = text_of(node);
  if (!value)
    refuse("'{}' must be a number, a string, true, false or a list; there are no sections but [grid]", name);
  return *value;
}

/// Whether a value is an axis of the grid (a list of values to try), and not one list such as net_arch.
bool is_axis(const toml::node& node, const OptionHelp& option) {
  const toml::array* list = node.as_array();
  if (list == nullptr || option.form != "N,N,...") return list != nullptr;
  return std::any_of(list->begin(), list->end(), [](const toml::node& x) {
    return x.is_array() || x.value_or(std::string()).find(',') != std::string::npos;
  });
}

}  // namespace

std::string OptionSet::toml() const {
  std::string text = fmt::format("{} = {}\n", detail::kVersionKey, detail::kFormatVersion);
  for (const Option& option : options_) text += fmt::format("{} = {}\n", option.name, toml_value(option));
  return text;
}

Settings parse_config(std::string_view text, const std::string& source) {
  const toml::table table = parse_table(text, source);
  Settings settings;
  std::set<std::string> seen;
  for_each_line(table, source, seen, [&](const std::string& name, const toml::node& node) {
    settings[name] = value_of(name, node);
  });
  detail::migrate(settings, table[detail::kVersionKey].value_or(0));
  return settings;
}

Settings read_config(const std::filesystem::path& path) {
  return parse_config(tachy::detail::read_file(path), path.string());
}

Sweep read_sweep(const std::filesystem::path& path, const std::vector<OptionHelp>& options) {
  const toml::table table = parse_table(tachy::detail::read_file(path), path.string());
  std::vector<std::string> names(options.size(), "");
  std::ranges::transform(options, names.begin(), &OptionHelp::name);
  names.emplace_back("seeds");
  Sweep sweep;
  bool is_in_grid = false;
  const auto take = [&](const std::string& name, const toml::node& node) {
    if (name == "grid" && node.is_table()) return;
    if (name == "seeds" || (name == "seed" && node.is_array())) {
      if (!sweep.seeds.empty()) refuse("the seeds are given twice");
      if (node.is_integer())
        refuse("seeds must be a list such as [0, 1] or a range such as \"0-4\"; one is a seed");
      sweep.seeds = detail::parse_seeds(value_of(name, node));
      return;
    }
    if (node.is_table()) value_of(name, node);
    if (std::ranges::count(kOnlyFlags, name) > 0) refuse("{} is no option of a run; give it as a flag", name);
    std::vector<std::string> values;
    if (is_axis(node, options[tachy::detail::index_of_name("option", name, names)])) {
      for (const toml::node& each : *node.as_array()) values.push_back(value_of(name, each));
      if (values.empty()) refuse("the list of values for {} is empty", name);
    }
    if (is_in_grid && values.empty() && node.is_array() && node.as_array()->size() > 1)
      refuse("in the grid, {} must be a list of lists, such as [[32], [64, 64]]", name);
    if (values.size() > 1) return void(sweep.grid[name] = values);
    sweep.settings[name] = values.empty() ? value_of(name, node) : values.front();
  };
  std::set<std::string> seen;
  for_each_line(table, path.string(), seen, take);
  is_in_grid = true;
  if (const toml::table* grid = table["grid"].as_table()) for_each_line(*grid, path.string(), seen, take);
  detail::migrate(sweep.settings, table[detail::kVersionKey].value_or(0));
  return sweep;
}

std::vector<int64_t> detail::parse_seeds(std::string_view text) {
  constexpr int64_t kMostSeeds = 100'000;
  std::vector<int64_t> seeds;
  std::istringstream parts(std::string(text) + ',');
  for (std::string part; std::getline(parts, part, ',');) {
    std::istringstream words(part);
    int64_t first = -1;
    char dash = '-';
    bool is_read = static_cast<bool>(words >> first);
    int64_t last = first;
    if (words >> dash) is_read = static_cast<bool>(words >> last);
    if (!is_read || dash != '-' || words >> dash || first < 0 || last < first)
      refuse("seeds must look like 0-4 or 0,2,10-12, not '{}'", text);
    if (last - first >= kMostSeeds - std::ssize(seeds))
      refuse("a sweep may have at most {} seeds", kMostSeeds);
    for (int64_t i = 0; i <= last - first; ++i) seeds.push_back(first + i);
  }
  return seeds;
}

}  // namespace tachy::experiment
