#pragma once

#include <string>

#include <tachy/experiment/run.h>

namespace tachy::experiment::detail {

/// One JSON object.
std::string to_json(const Scores& scores, const std::string& split = "");
/// The text of summary.json.
std::string summary_json(const Summary& summary);
/// Whether tachy wrote this text as a summary.json.
bool is_summary(const std::string& text);
/// The counts, the clocks and the evaluation from that text.
Summary parse_summary(const std::string& text);

/// From a checkpoint's metadata; nothing if it is not from a run's folder. Runs of format 1 have an empty id.
std::optional<Trainer::RunPosition> position_of(const TensorFile& checkpoint);

}  // namespace tachy::experiment::detail
