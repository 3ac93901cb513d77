// Options to and from text.

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/options.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

std::string_view trimmed(std::string_view text, std::string_view unwanted = " \t") {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(unwanted)));
  return text.substr(0, text.find_last_not_of(unwanted) + 1);
}

/// All of the text as a number, in which 500_000 and +1 are allowed.
template <class T>
std::optional<T> number_from(std::string_view text) {
  std::string digits(text.starts_with('+') ? text.substr(1) : text);
  std::erase(digits, '_');
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

/// Reads the value of one option.
struct Reader {
  void read(std::string_view text, double& value) const {
    const std::optional<double> number = number_from<double>(text);
    if (!number || !std::isfinite(*number)) refuse("{} must be a finite number, not '{}'", name, text);
    check_range(*number, text);
    value = *number;
  }

  void read(std::string_view text, int64_t& value) const {
    std::optional<int64_t> number = number_from<int64_t>(text);
    if (const auto real = number_from<double>(text);
        !number && real && *real == std::floor(*real)) {  // such as 1e6
      if (std::abs(*real) >= 0x1p63) refuse("{} is too large: {}", name, text);
      number = static_cast<int64_t>(*real);
    }
    if (!number) refuse("{} must be a whole number, not '{}'", name, text);
    check_range(static_cast<double>(*number), text);
    value = *number;
  }

  void read(std::string_view text, bool& value) const {
    if (text != "true" && text != "false") refuse("{} must be true or false, not '{}'", name, text);
    value = text == "true";
  }

  void read(std::string_view text, std::optional<double>& value) const {
    if (text == "auto") return value.reset();
    if (!number_from<double>(text)) refuse("{} must be a number or 'auto', not '{}'", name, text);
    read(text, value.emplace());
  }

  void read(std::string_view text, std::vector<int64_t>& values) const {
    const std::string_view list = trimmed(text, " []");
    for (size_t start = 0; !list.empty() && start <= list.size();) {
      const size_t end = std::min(list.find(',', start), list.size());
      const std::string_view entry = trimmed(list.substr(start, end - start));
      if (!number_from<double>(entry))
        refuse("{} must be whole numbers with commas between, such as 64,64, not '{}'", name, text);
      read(entry, values.emplace_back());
      start = end + 1;
    }
  }

  void read(std::string_view text, std::string& value) const {
    value = text;
    if (!tachy::detail::is_utf8(value))
      refuse("{} must be UTF-8 to be stored in a config, and '{}' is not", name, text);
  }
  static void read(std::string_view text, nn::Activation& value) { value = nn::parse_activation(text); }
  static void read(std::string_view text, nn::Init& value) { value = nn::parse_init(text); }

  void check_range(double value, std::string_view text) const {
    if ((range.excludes_low ? value > range.low : value >= range.low) && value <= range.high) return;
    refuse("{} must be {} {}{}, not {}", name, range.excludes_low ? "above" : "at least", range.low,
           range.high < Range::kNoLimit ? fmt::format(" and at most {}", range.high) : "", text);
  }

  std::string name;
  Range range;
};

template <class T>
std::string text_of(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(to_string(value));
  } else if constexpr (std::is_same_v<T, std::optional<double>>) {
    return value ? text_of(*value) : "auto";
  } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
    return fmt::format("{}", fmt::join(value, ","));
  } else {
    return fmt::format("{}", value);
  }
}

template <class T>
constexpr std::string_view kForm = std::is_same_v<T, bool>                    ? "BOOL"
                                   : std::is_same_v<T, int64_t>               ? "INT"
                                   : std::is_same_v<T, double>                ? "NUMBER"
                                   : std::is_same_v<T, std::optional<double>> ? "NUMBER|auto"
                                   : std::is_same_v<T, std::vector<int64_t>>  ? "N,N,..."
                                                                              : "NAME";

}  // namespace

template <class T>
void OptionSet::add(std::string name, T& member, Range range, std::string help) {
  if (std::ranges::count(options_, name, &Option::name) > 0)
    refuse("the option '{}' is declared twice", name);
  const auto parse = [&member, reader = Reader{name, range}](std::string_view text) {
    T value{};
    reader.read(std::is_same_v<T, std::string> ? text : trimmed(text), value);
    member = std::move(value);
  };
  options_.push_back(
      {std::move(name), std::move(help), kForm<T>, [&member] { return text_of(member); }, parse});
}

template void OptionSet::add(std::string, bool&, Range, std::string);
template void OptionSet::add(std::string, int64_t&, Range, std::string);
template void OptionSet::add(std::string, double&, Range, std::string);
template void OptionSet::add(std::string, std::optional<double>&, Range, std::string);
template void OptionSet::add(std::string, std::vector<int64_t>&, Range, std::string);
template void OptionSet::add(std::string, std::string&, Range, std::string);
template void OptionSet::add(std::string, nn::Activation&, Range, std::string);
template void OptionSet::add(std::string, nn::Init&, Range, std::string);

void OptionSet::remove(std::string_view name) {
  std::erase_if(options_, [&](const Option& option) { return option.name == name; });
}

std::vector<OptionHelp> OptionSet::help() const {
  std::vector<OptionHelp> rows;
  rows.reserve(options_.size());
  for (const Option& option : options_)
    rows.push_back({option.name, option.help, option.form, option.text()});
  return rows;
}

void OptionSet::set(const Settings& settings) const {
  std::vector<std::string> names;
  names.reserve(options_.size());
  for (const Option& option : options_) names.push_back(option.name);
  for (const auto& [name, text] : settings)
    options_[tachy::detail::index_of_name("option", name, names)].parse(text);
}

void OptionSet::check() const { set(settings()); }

Settings OptionSet::settings() const {
  Settings settings;
  for (const Option& option : options_) settings[option.name] = option.text();
  return settings;
}

}  // namespace tachy::experiment
