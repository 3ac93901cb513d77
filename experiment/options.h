#pragma once

#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tachy/nn/layers.h>

// An option is declared once, as a row X(type, name, default, range, help) of a list. TACHY_OPTIONS(list)
// makes the rows into the members of a struct and into an OptionSet, which serves the flags and the config
// file.
namespace tachy::experiment {

/// Options by name, as one would type their values: {{"batch_size", "64"}, {"net_arch", "64,64"}}.
using Settings = std::map<std::string, std::string>;

/// What a number, or each number of a list, must lie in.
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

/// The name, help text and default of an option.
struct OptionHelp {
  std::string name;
  std::string help;
  std::string_view form;
  std::string value;
};

/// A view of the members of one or more structs of options, which must outlive it.
class OptionSet {
 public:
  struct Option {
    std::string name;
    std::string help;
    /// For help texts: "BOOL", "INT", "NUMBER", "NUMBER|auto", "N,N,..." or "NAME".
    std::string_view form;
    std::function<std::string()> text;
    /// Throws, and changes nothing, unless the text is a value within the range.
    std::function<void(std::string_view)> parse;
  };

  /// T is bool, int64_t, double, std::optional<double> (nothing is "auto"), std::vector<int64_t>,
  /// std::string, nn::Activation or nn::Init.
  template <class T>
  void add(std::string name, T& member, Range range, std::string help);

  void remove(std::string_view name);

  const std::vector<Option>& options() const { return options_; }
  /// With the members' present values as the defaults.
  std::vector<OptionHelp> help() const;
  /// Throws for an unknown name, with the nearest known one, and for a value that does not fit.
  void set(const Settings& settings) const;
  /// Throws if a member is out of its range.
  void check() const;
  Settings settings() const;
  /// A config file that holds every option.
  std::string toml() const;

 private:
  std::vector<Option> options_;
};

/// Reads a TOML file of `name = value` lines. Names may have dashes, as the flags do.
Settings read_config(const std::filesystem::path& path);
/// `source` names the text in errors.
Settings parse_config(std::string_view text, const std::string& source);

/// `options`, once each member is found to be in its range.
template <class Options>
Options checked(Options options) {
  OptionSet set;
  options.declare(set);
  set.check();
  return options;
}

}  // namespace tachy::experiment

// NOLINTBEGIN(bugprone-macro-parentheses): types and names cannot take them
#define TACHY_OPTION_MEMBER(type, name, value, range, help) type name = value;
#define TACHY_OPTION_ENTRY(type, name, value, range, help) \
  set.add(#name, name, ::tachy::experiment::Range::range, help);
// NOLINTEND(bugprone-macro-parentheses)
#define TACHY_OPTIONS(list) \
  list(TACHY_OPTION_MEMBER) void declare(::tachy::experiment::OptionSet& set) { list(TACHY_OPTION_ENTRY) }
