#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include <tachy/core/export/c/text.h>

namespace tachy::detail::c99 {
namespace {

// These do not depend on the locale, as those of <cctype> do.
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }

}  // namespace

std::string_view type_name(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::float64 ? "double" : "float";
  return dtype == DType::int64 ? "long long" : "unsigned char";
}

// The shortest decimal that reads back as the same value. C++ has no hexadecimal form before C++17.
std::string real_literal(double value, DType dtype) {
  const bool is_double = dtype == DType::float64;
  if (!is_double) value = static_cast<float>(value);
  if (!std::isfinite(value))
    return fmt::format("{}{}{}", value < 0 ? "-" : "", is_double ? "(double)" : "",
                       std::isnan(value) ? "NAN" : "INFINITY");
  std::string text = is_double ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return is_double ? text : text + 'f';
}

std::string integer_literal(int64_t value) {
  return value == INT64_MIN ? fmt::format("({} - 1)", value + 1) : fmt::format("{}", value);
}

std::string element_literal(const void* array, int64_t index, DType dtype) {
  if (dtype == DType::float32) return real_literal(static_cast<const float*>(array)[index], dtype);
  if (dtype == DType::float64) return real_literal(static_cast<const double*>(array)[index], dtype);
  return integer_literal(dtype == DType::int64 ? static_cast<const int64_t*>(array)[index]
                                               : static_cast<const uint8_t*>(array)[index]);
}

std::string unparenthesised(const std::string& expression) {
  int depth = 0;
  for (size_t i = 0; i + 1 < expression.size(); ++i) {
    depth += expression[i] == '(' ? 1 : expression[i] == ')' ? -1 : 0;
    if (depth == 0) return expression;
  }
  return depth == 0 ? expression : expression.substr(1, expression.size() - 2);
}

std::string identifier(std::string_view text) {
  std::string name;
  for (const char c : text) {
    if (const auto byte = static_cast<unsigned char>(c); byte > 127) {
      name += fmt::format("{:02x}", byte);
    } else {
      name += is_digit(c) || is_lower(c) || is_upper(c) ? c : '_';
    }
  }
  return name.empty() || is_digit(name.front()) ? "tachy_" + name : name;
}

bool is_reserved(const std::string& name) {
  static constexpr std::string_view kWords =
      " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t "
      "char32_t "
      "class co_await co_return co_yield compl complex concept const const_cast consteval constexpr "
      "constinit "
      "continue decltype default delete do double dynamic_cast else enum errno explicit export extern false "
      "float for friend goto i386 if imaginary inline int linux long math_errhandling mutable namespace new "
      "noexcept noreturn not not_eq nullptr operator or or_eq private protected public register "
      "reinterpret_cast "
      "requires restrict return short signed signgam sizeof static static_assert static_cast stderr stdin "
      "stdout "
      "struct switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual "
      "union unix unsigned using virtual void volatile wchar_t while xor xor_eq ";
  // Macros, and the compiler's own words, start with a capital or an underscore.
  return !is_lower(name.front()) || kWords.find(' ' + name + ' ') != std::string_view::npos;
}

std::string comment_string(const std::string& text) {
  const std::string json = nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  std::string safe;
  for (size_t i = 0; i < json.size(); ++i) {
    // The quotes at both ends give each of these characters two neighbours.
    const bool is_special =
        json[i] == '*' ? json[i - 1] == '/' || json[i + 1] == '/' : json[i] == '?' && json[i - 1] == '?';
    safe += is_special ? fmt::format("\\u{:04x}", static_cast<int>(json[i])) : std::string(1, json[i]);
  }
  return safe;
}

}  // namespace tachy::detail::c99
