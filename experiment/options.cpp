// Converts between option values and the members of structs.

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

/// Parses the whole text as a number. Forms such as 500_000 and +1 are allowed.
template <class T>
std::optional<T> number_from(std::string_view text) {
  std::string digits(text.starts_with('+') ? text.substr(1) : text);
  std::erase(digits, '_');
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

/// The bool or number that a string spells, or else the string trimmed. Other values stay as they are.
OptionValue parse_scalar(const OptionValue& value) {
  if (!std::holds_alternative<std::string>(value.variant)) return value;
  const std::string word(trimmed(value.text()));
  if (word == "true" || word == "false") return word == "true";
  if (const auto integer = number_from<int64_t>(word)) return *integer;
  if (const auto real = number_from<double>(word)) return *real;
  return word;
}

/// The entries of a list, of a string such as "64,64" or "[64, 64]", or a lone number.
OptionValue::List entries_of(const OptionValue& value) {
  if (const auto* list = std::get_if<OptionValue::List>(&value.variant)) return *list;
  const std::string text(trimmed(value.text(), " \t[]"));
  OptionValue::List entries;
  for (size_t start = 0, end = 0; !text.empty() && start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    entries.emplace_back(text.substr(start, end - start));
  }
  return entries;
}

std::optional<double> number_of(const OptionValue& scalar) {
  if (const auto* integer = std::get_if<int64_t>(&scalar.variant)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&scalar.variant)) return *real;
  return std::nullopt;
}

bool is_whole(std::optional<double> number) { return number && *number == std::floor(*number); }

using OptionalList = std::optional<std::vector<int64_t>>;

template <class T>
OptionValue value_of_member(const T& member) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(to_string(member));
  } else if constexpr (requires { member.has_value(); }) {
    return member ? value_of_member(*member) : "auto";
  } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
    return OptionValue::List(member.begin(), member.end());
  } else {
    return member;
  }
}

template <class T>
constexpr OptionType kTypeOf = std::is_same_v<T, bool>                    ? OptionType::boolean
                               : std::is_same_v<T, int64_t>               ? OptionType::integer
                               : std::is_same_v<T, double>                ? OptionType::real
                               : std::is_same_v<T, std::optional<double>> ? OptionType::real_or_auto
                               : std::is_same_v<T, std::vector<int64_t>>  ? OptionType::integers
                               : std::is_same_v<T, OptionalList>          ? OptionType::integers
                                                                          : OptionType::text;

}  // namespace

std::string OptionValue::text() const {
  const auto print = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, List>) {
      std::string list;
      for (const OptionValue& entry : value) list += (&entry == value.data() ? "" : ",") + entry.text();
      return list;
    } else {
      return fmt::format("{}", value);
    }
  };
  return std::visit(print, variant);
}

template <class T>
T OptionValue::as(const std::string& name, Range range) const {
  const std::string& spelling = flag.empty() ? name : flag;
  const bool is_string = std::holds_alternative<std::string>(variant);
  const auto require = [&](bool holds, std::string_view rule) {
    if (holds) return;
    if (std::holds_alternative<List>(variant)) refuse("{} must be {}, not [{}]", spelling, rule, text());
    refuse("{} must be {}, not {}", spelling, rule, is_string ? "'" + text() + "'" : text());
  };
  const OptionValue scalar = parse_scalar(*this);
  const std::optional<double> number = number_of(scalar);
  if constexpr (kTypeOf<T> == OptionType::text) {
    require(is_string, "a string");
    require(tachy::detail::is_utf8(text()), "UTF-8 to be stored in a config");
    return text();
  } else if constexpr (kTypeOf<T> == OptionType::boolean) {
    require(std::holds_alternative<bool>(scalar.variant), "true or false");
    return std::get<bool>(scalar.variant);
  } else if constexpr (kTypeOf<T> == OptionType::real_or_auto) {
    require(number || scalar.variant == OptionValue("auto").variant, "a number or 'auto'");
    return number ? T(as<double>(name, range)) : std::nullopt;
  } else if constexpr (kTypeOf<T> == OptionType::integers) {
    T values;
    for (const OptionValue& entry : entries_of(*this)) {
      require(is_whole(number_of(parse_scalar(entry))), "whole numbers, such as 64,64");
      values.push_back(entry.as<int64_t>(spelling, range));
    }
    return values;
  } else {
    constexpr bool kIsReal = kTypeOf<T> == OptionType::real;
    require(kIsReal ? number && std::isfinite(*number) : is_whole(number),
            kIsReal ? "a finite number" : "a whole number");
    const auto* integer = std::get_if<int64_t>(&scalar.variant);
    if (!kIsReal && integer == nullptr && std::abs(*number) >= 0x1p63)
      refuse("{} is too large: {}", spelling, text());
    if ((range.excludes_low ? *number <= range.low : *number < range.low) || *number > range.high) {
      refuse("{} must be {} {}{}, not {}", spelling, range.excludes_low ? "above" : "at least", range.low,
             range.high < Range::kNoLimit ? fmt::format(" and at most {}", range.high) : "", text());
    }
    return integer != nullptr ? static_cast<T>(*integer) : static_cast<T>(*number);
  }
}

template bool OptionValue::as(const std::string&, Range) const;
template int64_t OptionValue::as(const std::string&, Range) const;
template double OptionValue::as(const std::string&, Range) const;
template std::optional<double> OptionValue::as(const std::string&, Range) const;
template std::vector<int64_t> OptionValue::as(const std::string&, Range) const;
template std::string OptionValue::as(const std::string&, Range) const;

Metadata to_metadata(const Settings& settings) {
  Metadata metadata;
  for (const auto& [name, value] : settings) metadata[name] = value.text();
  return metadata;
}

template <class T>
void OptionSet::add(std::string name, T& member, Range range, std::string help) {
  if (std::ranges::count(options_, name, &Option::name) > 0)
    refuse("the option '{}' is declared twice", name);
  std::function<void(const OptionValue&)> assign = [=, &member](const OptionValue& value) {
    if constexpr (std::is_same_v<T, nn::Activation>) {
      member = nn::parse_activation(value.as<std::string>(name));
    } else if constexpr (std::is_same_v<T, nn::Init>) {
      member = nn::parse_init(value.as<std::string>(name));
    } else if constexpr (std::is_same_v<T, OptionalList>) {
      member = value == "auto" ? T() : T(value.as<std::vector<int64_t>>(name, range));
    } else {
      member = value.as<T>(name, range);
    }
  };
  options_.push_back({{std::move(name), std::move(help), kTypeOf<T>},
                      [&member] { return value_of_member(member); },
                      std::move(assign)});
}

template void OptionSet::add(std::string, bool&, Range, std::string);
template void OptionSet::add(std::string, int64_t&, Range, std::string);
template void OptionSet::add(std::string, double&, Range, std::string);
template void OptionSet::add(std::string, std::optional<double>&, Range, std::string);
template void OptionSet::add(std::string, std::vector<int64_t>&, Range, std::string);
template void OptionSet::add(std::string, OptionalList&, Range, std::string);
template void OptionSet::add(std::string, std::string&, Range, std::string);
template void OptionSet::add(std::string, nn::Activation&, Range, std::string);
template void OptionSet::add(std::string, nn::Init&, Range, std::string);

void OptionSet::remove(std::string_view name) {
  std::erase_if(options_, [&](const Option& option) { return option.name == name; });
}

std::vector<OptionHelp> OptionSet::help() const {
  std::vector<OptionHelp> rows;
  rows.reserve(options_.size());
  for (const Option& option : options_) rows.push_back({option.name, option.help, option.type, option.get()});
  return rows;
}

void OptionSet::set(const Settings& settings) const {
  std::vector<std::string> names;
  names.reserve(options_.size());
  for (const Option& option : options_) names.push_back(option.name);
  for (const auto& [name, value] : settings)
    options_[tachy::detail::index_of_name("option", name, names)].set(value);
}

void OptionSet::check() const {
  for (const Option& option : options_) option.set(option.get());
}

Settings OptionSet::settings() const {
  Settings settings;
  for (const Option& option : options_) settings[option.name] = option.get();
  return settings;
}

}  // namespace tachy::experiment
