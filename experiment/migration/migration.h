#pragma once

#include <filesystem>
#include <optional>
#include <span>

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

/// In format 1, the subfolder that held a run while it was being overwritten.
inline constexpr const char* kFormat1ReplacedFolder = ".replaced";

/// The message of a failed run of format 1, whose error.txt has no heading; nullopt for any other run.
std::optional<std::string> read_format_1_error(const std::filesystem::path& folder);

/// Whether the `saved` fingerprint of a checkpoint's training data (its tensors under "data") is that of the
/// present data. An old fingerprint cannot be converted without the data, so it is recomputed here: `read`
/// writes one of the `count` images and returns its label.
bool is_same_data(const NamedTensors& saved, int64_t fingerprint, int64_t count, int64_t image_floats,
                  const std::function<int64_t(int64_t, std::span<float>)>& read);

}  // namespace tachy::experiment::detail
