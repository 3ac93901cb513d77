#include <fmt/format.h>

#include <cmath>
#include <map>

#include <tachy/experiment/report/text.h>

namespace tachy::experiment::detail::report {

std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  // Drop the quotes around it and the escapes of " and \, so that ordinary text is unchanged.
  std::string result;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
    result += quoted[i];
  }
  return result;
}

std::string escaped(std::string_view text) {
  static const std::map<char, std::string> kEntities{
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  std::string result;
  for (const char letter : printable(text))
    result += kEntities.contains(letter) ? kEntities.at(letter) : std::string(1, letter);
  return result;
}

std::string score_text(double value) {
  const double size = std::abs(value);
  return size >= 999.95 && size < 1e7 ? fmt::format("{:.0f}", value) : fmt::format("{:#.4g}", value);
}

std::string count_text(double value) {
  if (value < 1e3 || value >= 1e12) return fmt::format("{:.4g}", value);
  const int power = value < 1e6 ? 1 : value < 1e9 ? 2 : 3;
  return fmt::format("{:.4g}{}", value / std::pow(1e3, power), " kMG"[power]);
}

std::string seconds_text(double seconds) {
  if (seconds < 0.1) return fmt::format("{:.2g} s", seconds);
  if (seconds < 600) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 2 : seconds < 100 ? 1 : 0);
  return seconds < 7200 ? fmt::format("{:.3g} min", seconds / 60)
                        : fmt::format("{:.4g} h", std::round(seconds / 36) / 100);
}

}  // namespace tachy::experiment::detail::report
