#pragma once

#include <filesystem>
#include <string>

#include <tachy/core/safetensors.h>

// What marks a file as tachy's. A change to any stored layout raises the version and adds a migration.
namespace tachy::experiment::detail {

inline constexpr int kFormatVersion = 2;
inline constexpr const char* kVersionKey = "format_version";

/// Throws unless this build can read that version.
void check_version(const std::string& version, const std::string& source);

/// Whether a key of the metadata is about the file, and not about what it holds.
bool is_mark(const std::string& key);
/// Of the metadata and of each tensor's name, type, shape and values. Format 1 left out the type and shape.
std::string checksum_of(const TensorFile& file);
bool is_checkpoint(const TensorFile& file);
/// Whether tachy wrote it in format 1.
bool is_format_1(const TensorFile& file);

/// Both kinds carry a checksum. A model may lack it, so that other tools can change its weights.
void write_model(const std::filesystem::path& path, TensorFile file);
TensorFile read_model(const std::filesystem::path& path);
/// A model, or a file that another program wrote.
TensorFile read_weights(const std::filesystem::path& path);
/// From a model's metadata, on standard error.
void warn_if_unfinished(std::map<std::string, std::string> metadata);

void write_checkpoint(const std::filesystem::path& path, TensorFile file);
/// Its large tensors are mapped; see map_safetensors().
TensorFile read_checkpoint(const std::filesystem::path& path);

/// Throws if the file has no such entry.
const std::string& metadata_of(const TensorFile& file, const std::string& key);
/// The name of the first tensor that holds a NaN or an infinity; empty if none does.
std::string first_not_finite(const NamedTensors& tensors);

}  // namespace tachy::experiment::detail
