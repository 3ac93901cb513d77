#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <numeric>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>

namespace tachy::detail {
namespace {

int folded(char c) { return c == '_' ? '-' : std::tolower(static_cast<unsigned char>(c)); }

/// Levenshtein distance, blind to case and to the choice of '-' or '_'.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    size_t diagonal = std::exchange(row[0], i + 1);
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replace = diagonal + (folded(a[i]) == folded(b[j]) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replace, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

/// Such as "--lr" for "--learning-rate".
std::string initials(std::string_view name) {
  const size_t start = std::min(name.find_first_not_of('-'), name.size());
  std::string letters(name.substr(0, start));
  for (size_t i = start; i < name.size(); ++i) {
    if (i == start || folded(name[i - 1]) == '-') letters += name[i];
  }
  return letters;
}

}  // namespace

const std::string& nearest_name(std::string_view name, const std::vector<std::string>& valid) {
  // A name that the user only began or abbreviated ranks as one slip away.
  const auto distance = [&](const std::string& candidate) -> size_t {
    if (name.size() > 1 && initials(candidate) == name) return size_t{1};
    const size_t whole = edit_distance(name, candidate);
    if (name.size() < 3 || name.size() > candidate.size()) return whole;
    return std::min(whole, 1 + edit_distance(name, std::string_view(candidate).substr(0, name.size())));
  };
  return *std::min_element(valid.begin(), valid.end(),
                           [&](const auto& a, const auto& b) { return distance(a) < distance(b); });
}

void refuse_name(std::string_view kind, std::string_view name, const std::vector<std::string>& valid) {
  if (valid.empty()) refuse("unknown {} '{}'", kind, name);
  std::string known;
  if (valid.size() > 1 && valid.size() <= 8) {
    for (const std::string& each : valid) known += (known.empty() ? " (known: " : ", ") + each;
    known += ')';
  }
  refuse("unknown {} '{}'; did you mean '{}'?{}", kind, name, nearest_name(name, valid), known);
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
