#pragma once

#include <compare>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <tachy/nn/layers.h>

// An option is declared once, as a row X(type, name, default, range, help) of a list. TACHY_OPTIONS(list)
// makes the rows into the members of a struct and into an OptionSet, which serves the flags, the config
// file and Python's keywords.
namespace tachy::experiment {

/// The bounds on a number, or on each number of a list.
struct Range {
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  static constexpr Range any() { return {}; }
  static constexpr Range at_least(double low) { return {low}; }
  static constexpr Range above(double low, double high = kNoLimit) { return {low, high, true}; }
  static constexpr Range from(double low, double high) { return {low, high}; }

  double low = -kNoLimit;
  double high = kNoLimit;
  bool excludes_low = false;
};

/// The value that is given for an option. The string "auto" stands for an empty std::optional.
struct OptionValue {
  using List = std::vector<OptionValue>;

  OptionValue(std::string text = "") : variant(std::move(text)) {}
  OptionValue(const char* text) : variant(std::string(text)) {}
  OptionValue(const std::filesystem::path& path) : variant(path.string()) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> OptionValue(Number number) : variant(number) {}
  OptionValue(List list) : variant(std::move(list)) {}
  OptionValue(std::initializer_list<int64_t> list) : variant(List(list.begin(), list.end())) {}

  /// Converts to one of the types that OptionSet::add() takes, enums aside. A string is parsed as a flag's
  /// argument is. If the type or the range does not fit, it throws an error that calls the option `name`.
  template <class T>
  T as(const std::string& name, Range range = {}) const;
  /// The value as it would follow its flag, such as 64,64 for a list.
  std::string text() const;

  /// Values compare by text(), so 64 equals 64.0 and "64".
  bool operator==(const OptionValue& other) const { return text() == other.text(); }
  std::strong_ordering operator<=>(const OptionValue& other) const { return text() <=> other.text(); }

  std::variant<std::string, bool, int64_t, double, List> variant;
  /// The command-line flag that gave the value, if one did. Errors use it in place of the option's name.
  std::string flag = {};
};

/// Options by name: {{"batch_size", 64}, {"net_arch", {64, 64}}, {"ent_coef", "auto"}}.
using Settings = std::map<std::string, OptionValue>;
/// The text entries in the header of a checkpoint or a model file.
using Metadata = std::map<std::string, std::string>;

/// The text() of each value.
Metadata to_metadata(const Settings& settings);

/// The option `name` as a T, or `fallback` if it is not set.
template <class T>
T option_or(const Settings& settings, const std::string& name, T fallback) {
  return settings.contains(name) ? settings.at(name).as<T>(name) : fallback;
}

enum class OptionType : uint8_t { boolean, integer, real, real_or_auto, integers, text };

/// The name, help text, type and default of an option.
struct OptionHelp {
  std::string name;
  std::string help;
  OptionType type;
  OptionValue value = {};
};

/// A view of the members of one or more structs of options, which must outlive it.
class OptionSet {
 public:
  /// The options that one struct declares.
  template <class Options>
  static OptionSet of(Options& options) {
    OptionSet set;
    options.declare(set);
    return set;
  }

  /// T is bool, int64_t, double, std::vector<int64_t>, std::string, nn::Activation or nn::Init, or an
  /// std::optional of a double or a vector, which is empty for "auto".
  template <class T>
  void add(std::string name, T& member, Range range, std::string help);

  void remove(std::string_view name);

  /// Describes each option, with its member's current value as the default.
  std::vector<OptionHelp> help() const;
  /// Throws for an unknown name, suggesting the nearest known one, and for a value that does not fit.
  void set(const Settings& settings) const;
  /// Throws if a member is out of its range.
  void check() const;
  Settings settings() const;
  /// The text of a config file that holds every option.
  std::string toml() const;

 private:
  struct Option : OptionHelp {
    std::function<OptionValue()> get;
    /// Throws, and changes nothing, unless the value fits the type and the range.
    std::function<void(const OptionValue&)> set;
  };

  std::vector<Option> options_;
};

/// Reads a TOML file of `name = value` lines. Names may have dashes, as the flags do.
Settings read_config(const std::filesystem::path& path);
/// `source` names the text in errors.
Settings parse_config(std::string_view text, const std::string& source);

/// Returns `options`, or throws if a member is out of its range.
template <class Options>
Options checked(Options options) {
  OptionSet::of(options).check();
  return options;
}

}  // namespace tachy::experiment

// NOLINTBEGIN(bugprone-macro-parentheses): types and names cannot take them
#define TACHY_OPTION_MEMBER(type, name, value, range, help) type name = value;
#define TACHY_OPTION_ENTRY(type, name, value, range, help) \
  option_set.add(#name, name, ::tachy::experiment::Range::range, help);
// NOLINTEND(bugprone-macro-parentheses)
#define TACHY_OPTIONS(list)                                                            \
  list(TACHY_OPTION_MEMBER) void declare(::tachy::experiment::OptionSet& option_set) { \
    list(TACHY_OPTION_ENTRY)                                                           \
  }
