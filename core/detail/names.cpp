#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>

namespace tachy::detail {
namespace {

int folded(char c) { return c == '_' ? '-' : std::tolower(static_cast<unsigned char>(c)); }

thread_local int spell_as_flags_depth = 0;

/// The Damerau-Levenshtein distance, ignoring case and the difference between '-' and '_'.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1), above(row), two_above(row);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    two_above = std::exchange(above, row);
    row[0] = i + 1;
    for (size_t j = 0; j < b.size(); ++j) {
      row[j + 1] =
          std::min({above[j] + (folded(a[i]) == folded(b[j]) ? 0 : 1), row[j] + 1, above[j + 1] + 1});
      if (i > 0 && j > 0 && folded(a[i]) == folded(b[j - 1]) && folded(a[i - 1]) == folded(b[j]))
        row[j + 1] = std::min(row[j + 1], two_above[j - 1] + 1);
    }
  }
  return row.back();
}

/// The first letter of each word, such as "--lr" for "--learning-rate".
std::string initials(std::string_view name) {
  const size_t start = std::min(name.find_first_not_of('-'), name.size());
  std::string letters(name.substr(0, start));
  for (size_t i = start; i < name.size(); ++i) {
    if (i == start || folded(name[i - 1]) == '-') letters += name[i];
  }
  return letters;
}

}  // namespace

std::string suggestion(std::string_view name, const std::vector<std::string>& valid) {
  if (valid.empty()) return {};
  // A name that the user only began or abbreviated counts as one edit away.
  const auto distance = [&](const std::string& candidate) -> size_t {
    if (name.size() > 1 && initials(candidate) == name) return size_t{1};
    const size_t whole = edit_distance(name, candidate);
    if (name.size() < 3 || name.size() > candidate.size()) return whole;
    return std::min(whole, 1 + edit_distance(name, std::string_view(candidate).substr(0, name.size())));
  };
  const std::string& nearest = *std::ranges::min_element(valid, {}, distance);
  const size_t letters = name.size() - std::min(name.find_first_not_of('-'), name.size());
  if (distance(nearest) > std::clamp<size_t>(letters / 3, 1, 3)) return {};
  return fmt::format("; did you mean '{}'?", nearest);
}

std::string option_name(std::string_view name, std::string_view value) {
  if (spell_as_flags_depth == 0) {
    if (value.empty()) return std::string(name);
    return value == "true" ? fmt::format("{}=True", name) : fmt::format("{}='{}'", name, value);
  }
  std::string flag = fmt::format("--{}", name);
  std::ranges::replace(flag, '_', '-');
  return value.empty() || value == "true" ? flag : fmt::format("{} {}", flag, value);
}

SpellAsFlags::SpellAsFlags() { ++spell_as_flags_depth; }
SpellAsFlags::~SpellAsFlags() { --spell_as_flags_depth; }

void refuse_name(std::string_view kind, std::string_view name, const std::vector<std::string>& valid) {
  const bool lists_them = !valid.empty() && valid.size() <= 8;
  const std::string known = lists_them ? fmt::format(" (known: {})", fmt::join(valid, ", ")) : "";
  refuse("unknown {} '{}'{}{}", kind, name, suggestion(name, valid), known);
}

size_t index_of_name(std::string_view kind, std::string_view name, const std::vector<std::string>& valid) {
  const auto found = std::find(valid.begin(), valid.end(), name);
  if (found == valid.end()) refuse_name(kind, name, valid);
  return found - valid.begin();
}

bool is_utf8(const std::string& text) {
  try {
    return !nlohmann::json(text).dump().empty();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace tachy::detail
