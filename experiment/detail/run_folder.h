#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tachy::experiment::detail {

inline constexpr const char* kCheckpointFile = "checkpoint.safetensors";
inline constexpr const char* kConfigFile = "config.toml";
inline constexpr const char* kMetricsFile = "metrics.csv";
inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr const char* kSummaryFile = "summary.json";

/// `path` itself, or the model in it if it is a folder.
inline std::filesystem::path model_path(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error) ? path / kModelFile : path;
}

/// A run's folder, made if need be, and locked against other runs for as long as this lives.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  std::filesystem::path operator/(const char* file) const { return path_ / file; }
  /// Throws if it holds any of a run's files, unless `overwrite`: then it removes those, and no others.
  void require_no_run(bool overwrite) const;

  /// Starts metrics.csv with the given columns, of which the first is the step. Rows up to `last_step` stay.
  void open_metrics(const std::vector<std::string>& columns, int64_t last_step);
  void append_metrics(const std::vector<std::optional<double>>& row) const;

 private:
  std::filesystem::path path_;
  int lock_;
  int metrics_ = -1;
};

}  // namespace tachy::experiment::detail
