#pragma once

#include <string>

#include <tachy/experiment/run.h>

namespace tachy::experiment::detail {

/// One JSON object.
std::string to_json(const Scores& scores, const std::string& split = "");
/// The text of summary.json.
std::string summary_json(const Summary& summary);
/// The counts, the clocks and the evaluation from that text.
Summary parse_summary(const std::string& text);

}  // namespace tachy::experiment::detail
