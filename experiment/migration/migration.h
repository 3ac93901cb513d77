#pragma once

#include <filesystem>

#include <tachy/core/safetensors.h>
#include <tachy/experiment/options.h>

// Converts what was stored in format 1 to the current format as it is read, so that the code outside this
// folder knows only the current one.
namespace tachy::experiment::detail {

/// Verifies the checksum of a format-1 checkpoint or model that was read from `path`, and converts it in
/// memory. Tensors are renamed but never copied, so mapped ones stay mapped.
void migrate(TensorFile& file, const std::filesystem::path& path);

/// Adds to the options of a config or a sweep, stored in format `version`, those that it lacked or whose
/// defaults have changed since, with the values that they had then.
void migrate(Settings& options, int64_t version);

// The parts of migrate(), for each family of trainers. Each is given everything of format 1, and must leave
// alone what is not of its family. The metadata "config" and "options" stay as they are: parse_config()
// migrates them.
void migrate_agent(TensorFile& file, const std::filesystem::path& path);
void migrate_agent(Settings& options);
void migrate_vision(TensorFile& file);
void migrate_vision(Settings& options);

}  // namespace tachy::experiment::detail
