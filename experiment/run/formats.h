#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <tachy/core/safetensors.h>

// Checkpoints and model files: safetensors whose metadata gives their kind, format version and checksum.
// A change to any stored layout raises the version and adds a step to experiment/migration/.
namespace tachy::experiment::detail {

inline constexpr int kFormatVersion = 2;
inline constexpr const char* kVersionKey = "format_version";
inline constexpr const char* kChecksumKey = "checksum";

/// Throws unless this build can read that version.
void check_version(const std::string& version, const std::string& source);

/// Whether a metadata key is the file's kind, version or checksum, and so says nothing about the model.
bool is_mark(const std::string& key);
bool is_checkpoint(const TensorFile& file);

/// XXH3 of the metadata and of each tensor's name, type, shape and values.
std::string checksum_of(const TensorFile& file);
/// Throws unless the file stores this checksum. A model may store none, so that other tools can edit it.
void verify_checksum(const TensorFile& file, const std::filesystem::path& path, const std::string& checksum);
/// Passes a tensor's bytes to `use` a few megabytes at a time, so that a mapped one is never all in memory.
void read_bytes(const Tensor& tensor, const std::function<void(std::string_view)>& use);

// The readers verify the checksum, and return the current format whatever the file's. The writers refuse a
// tensor that holds NaN or infinity, and their error names the `step`.
void write_model(const std::filesystem::path& path, TensorFile file, std::optional<int64_t> step = {});
TensorFile read_model(const std::filesystem::path& path);
/// read_model(), but it also takes a safetensors file that another program wrote.
TensorFile read_weights(const std::filesystem::path& path);
void write_checkpoint(const std::filesystem::path& path, TensorFile file, int64_t step);
/// With the rows of its pieces; see pieces.h. Large tensors are mapped; see map_safetensors().
TensorFile read_checkpoint(const std::filesystem::path& path);
/// Without them, for a reader that needs no experience.
TensorFile read_checkpoint_alone(const std::filesystem::path& path);
/// A piece, ready to be saved under the name of its checksum.
TensorFile piece_of(NamedTensors rows, int64_t step);
TensorFile read_piece(const std::filesystem::path& path);

/// Warns on standard error if a model's metadata says that its run has not reached its budget.
void warn_if_unfinished(std::map<std::string, std::string> metadata);
/// Throws if the file has no such entry.
const std::string& metadata_of(const TensorFile& file, const std::string& key);
/// The name of the first tensor that holds a NaN or an infinity; empty if none does.
std::string first_not_finite(const NamedTensors& tensors);

}  // namespace tachy::experiment::detail
