#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <tachy/rl/policy.h>

// Policies for use without tachy; docs/export.md describes the file.
namespace tachy::rl {

/// Traces the greedy decide() of any policy, and replaces `path` in one step. `metadata` is that of its model
/// file, which for a Gymnasium environment describes the spaces.
void export_onnx(const Policy& policy, const std::filesystem::path& path,
                 const std::map<std::string, std::string>& metadata = {});

/// The same for a model file, or that of a run's folder, with its metadata. `loaded` is its policy, if
/// load_policy() needs makers to read that.
void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path,
                 const Policy* loaded = nullptr);

}  // namespace tachy::rl
