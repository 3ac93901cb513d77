#pragma once

#include <string>
#include <string_view>

// Names and numbers, for people to read.
namespace tachy::experiment::detail::report {

/// With \xNN for each byte that is not UTF-8, or is of a character that steers a terminal or turns text
/// round.
std::string printable(std::string_view text);
/// printable(), and text to a browser, in an element or in a quoted attribute.
std::string escaped(std::string_view text);

/// Four digits or so: 0.9132, -148.7, 20000.
std::string score_text(double value);
/// 950, 12.5k, 3M.
std::string count_text(double value);
/// 0.25 s, 95.0 s, 12.5 min, 3 h.
std::string seconds_text(double seconds);

}  // namespace tachy::experiment::detail::report
