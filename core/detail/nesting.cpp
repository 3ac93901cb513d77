#include <algorithm>
#include <string>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/nesting.h>

namespace tachy::detail {
namespace {

constexpr int kMaxNesting = 32;

/// The position of the last character of the string that opens at `start`.
size_t end_of_string(std::string_view text, size_t start) {
  const char quote = text[start];
  const std::string triple(3, quote);
  const std::string_view closing = text.substr(start, text.substr(start).starts_with(triple) ? 3 : 1);
  size_t i = start + closing.size();
  while (i < text.size() && !text.substr(i).starts_with(closing))
    i += quote == '"' && text[i] == '\\' ? 2 : 1;
  if (closing.size() == 1) return i;
  return std::min(text.find_first_not_of(quote, i), text.size()) - 1;  // the text may end in quotes
}

}  // namespace

void require_shallow(std::string_view text, std::string_view source) {
  int brackets = 0;
  int dots = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    switch (text[i]) {
      case '"':
      case '\'': i = end_of_string(text, i); break;
      case '#': i = std::min(text.find('\n', i), text.size()) - 1; break;
      case '[':
      case '{': ++brackets; break;
      case ']':
      case '}': brackets = std::max(brackets - 1, 0); break;
      case '.': ++dots; break;
      case ',':
      case '=':
      case '\n': dots = 0; break;
      default: break;
    }
    if (brackets > kMaxNesting || dots >= kMaxNesting) {
      refuse("{}, line {}: keys and brackets may nest at most {} deep", source,
             std::ranges::count(text.substr(0, i), '\n') + 1, kMaxNesting);
    }
  }
}

}  // namespace tachy::detail
