#pragma once

#include <string>

#include <tachy/experiment/run.h>

namespace tachy::experiment::detail {

/// The scores, and the name of the split if there is one, as a JSON object on one line.
std::string to_json(const Scores& scores, const std::string& split = "");
/// The text of summary.json.
std::string summary_json(const Summary& summary);
/// Whether tachy wrote this text as a summary.json.
bool is_summary(const std::string& text);
/// The inverse of summary_json(). Throws an InputError if the text is damaged or of a newer format.
Summary parse_summary(const std::string& text);

/// The run id and step in a checkpoint's metadata; nullopt if the checkpoint is not from a run's folder.
std::optional<Trainer::RunPosition> position_of(const TensorFile& checkpoint);

}  // namespace tachy::experiment::detail
