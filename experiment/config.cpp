// Options to and from TOML.

#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/options.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

std::string toml_value(const OptionSet::Option& option) {
  std::string text = option.text();
  if (option.form == "N,N,...") return "[" + text + "]";
  if (option.form != "NAME" && text != "auto") return text;
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return quoted.str();
}

/// As it would be typed after a flag.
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

}  // namespace

std::string OptionSet::toml() const {
  std::string text = fmt::format("{} = {}\n", detail::kVersionKey, detail::kFormatVersion);
  for (const Option& option : options_) text += fmt::format("{} = {}\n", option.name, toml_value(option));
  return text;
}

Settings parse_config(std::string_view text, const std::string& source) {
  if (text.find('\0') != std::string_view::npos) refuse("{} is not UTF-8 text; save it as that", source);
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    refuse("{}, line {}: {}; lines should look like env = \"Pendulum-v1\"", source, error.source().begin.line,
           error.description());
  }
  Settings settings;
  for (const auto& [key, node] : table) {
    std::string name(key.str());
    std::ranges::replace(name, '-', '_');
    const std::optional<std::string> value = text_of(node);
    const auto line = key.source().begin.line;
    if (!value)
      refuse("{}, line {}: '{}' must be a number, a string, true, false or a list; there are no sections",
             source, line, name);
    if (!settings.emplace(name, *value).second)
      refuse("{}, line {}: '{}' is given twice", source, line, name);
  }
  if (auto version = settings.extract(detail::kVersionKey)) detail::check_version(version.mapped(), source);
  return settings;
}

Settings read_config(const std::filesystem::path& path) {
  return parse_config(tachy::detail::read_file(path), path.string());
}

}  // namespace tachy::experiment
