#pragma once

#include <string>
#include <string_view>

// Escapes text and formats numbers for a report.
namespace tachy::experiment::detail::report {

/// Escapes control characters, other unprintable characters and invalid UTF-8, as \n or \x1b.
std::string printable(std::string_view text);
/// printable(), also escaped for an HTML element or quoted attribute.
std::string escaped(std::string_view text);

/// A score to about four digits: 0.9132, -148.7, 20000.
std::string score_text(double value);
/// A count with a metric prefix: 950, 12.5k, 3M.
std::string count_text(double value);
/// A duration: 0.25 s, 95.0 s, 12.5 min, 3 h.
std::string seconds_text(double seconds);

}  // namespace tachy::experiment::detail::report
