#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <tachy/rl/policy.h>

// Policies as C99; docs/export.md describes the file.
namespace tachy::rl {

/// Writes the greedy decide() of any policy. For policy.c or policy.h it is
/// `void policy_act(const float* observation, float* action)`, with further arrays for masks and memory.
/// `path` is replaced atomically. `metadata` is that of its model file, which for a Gymnasium environment
/// describes the spaces.
void export_c(const Policy& policy, const std::filesystem::path& path,
              const std::map<std::string, std::string>& metadata = {});

/// The same for a model file, or that of a run's folder, with its metadata. `loaded` is its policy, if
/// load_policy() needs makers to read that.
void export_c(const std::filesystem::path& model, const std::filesystem::path& path,
              const Policy* loaded = nullptr);

}  // namespace tachy::rl
