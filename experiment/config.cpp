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
#include <tachy/experiment/sweep/grid.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

constexpr const char* kOnlyFlags[] = {"config", "jobs", "out", "overwrite", "quiet", "stop_after"};

std::string toml_value(const OptionValue& value) {
  if (std::holds_alternative<OptionValue::List>(value.variant)) return "[" + value.text() + "]";
  if (!std::holds_alternative<std::string>(value.variant)) return value.text();
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value(value.text()), toml::format_flags::allow_unicode_strings);
  return quoted.str();
}

OptionValue value_of(const std::string& name, const toml::node& node) {
  if (const auto* value = node.as_string()) return value->get();
  if (const auto* value = node.as_integer()) return value->get();
  if (const auto* value = node.as_floating_point()) return value->get();
  if (const auto* value = node.as_boolean()) return value->get();
  if (!node.is_array())
    refuse("'{}' must be a number, a string, true, false or a list; there are no sections but [grid]", name);
  OptionValue::List list;
  for (const toml::node& entry : *node.as_array()) list.push_back(value_of(name, entry));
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
      name == detail::kVersionKey ? detail::check_version(value_of(name, node).text(), "it")
                                  : take(name, node);
    } catch (const InputError& error) {
      refuse("{}, line {}: {}", source, key.source().begin.line, error.what());
    }
  }
}

/// Whether a value is an axis of the grid (a list of values to try), and not one list such as net_arch.
bool is_axis(const toml::node& node, const OptionHelp& option) {
  const toml::array* list = node.as_array();
  if (list == nullptr || option.type != OptionType::integers) return list != nullptr;
  return std::any_of(list->begin(), list->end(), [](const toml::node& x) {
    return x.is_array() || x.value_or(std::string()).find(',') != std::string::npos;
  });
}

}  // namespace

std::string OptionSet::toml() const {
  std::string text = fmt::format("{} = {}\n", detail::kVersionKey, detail::kFormatVersion);
  for (const Option& option : options_)
    text += fmt::format("{} = {}\n", option.name, toml_value(option.get()));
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
      sweep.seeds = detail::parse_seeds(value_of(name, node).text());
      return;
    }
    const OptionValue value = value_of(name, node);
    if (std::ranges::count(kOnlyFlags, name) > 0) refuse("{} is no option of a run; give it as a flag", name);
    const auto* list = std::get_if<OptionValue::List>(&value.variant);
    if (!is_axis(node, options[tachy::detail::index_of_name("option", name, names)])) {
      if (is_in_grid && list != nullptr && list->size() > 1)
        refuse("in the grid, {} must be a list of lists, such as [[32], [64, 64]]", name);
      sweep.settings[name] = value;
    } else if (list->size() == 1) {
      sweep.settings[name] = list->front();
    } else {
      if (list->empty()) refuse("the list of values for {} is empty", name);
      sweep.grid[name] = *list;
    }
  };
  std::set<std::string> seen;
  for_each_line(table, path.string(), seen, take);
  is_in_grid = true;
  if (const toml::table* grid = table["grid"].as_table()) for_each_line(*grid, path.string(), seen, take);
  detail::migrate(sweep.settings, table[detail::kVersionKey].value_or(0));
  return sweep;
}

}  // namespace tachy::experiment
