#include <fmt/core.h>

#include <bit>
#include <cmath>

#include <tachy/core/detail/names.h>
#include <tachy/experiment/report/text.h>

namespace tachy::experiment::detail::report {
namespace {

bool is_harmless(const std::string& letter) {
  const auto is_within = [&](const char* first, const char* last) {
    return letter >= first && letter <= last;
  };
  if (letter.size() == 1) return is_within(" ", "~");
  return tachy::detail::is_utf8(letter) && !is_within("\xC2\x80", "\xC2\x9F") &&
         !is_within("\xE2\x80\xA8", "\xE2\x80\xAE") && !is_within("\xE2\x81\xA6", "\xE2\x81\xA9");
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto byte = static_cast<uint8_t>(text.front());
    const std::string letter(text.substr(0, std::max(1, std::countl_one(byte))));
    const bool stays = is_harmless(letter);
    result += stays ? letter : fmt::format("\\x{:02x}", byte);
    text.remove_prefix(stays ? letter.size() : 1);
  }
  return result;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    switch (letter) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      case '\'': result += "&#39;"; break;
      default: result += letter;
    }
  }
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
