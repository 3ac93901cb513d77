#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tachy/experiment/detail/event_file.h>

namespace tachy::experiment::detail {

inline constexpr const char* kCheckpointFile = "checkpoint.safetensors";
inline constexpr const char* kConfigFile = "config.toml";
/// Why a run of a sweep failed.
inline constexpr const char* kErrorFile = "error.txt";
inline constexpr const char* kMetricsFile = "metrics.csv";
inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr const char* kSummaryFile = "summary.json";

/// `path` itself, or the model in it if it is a folder.
inline std::filesystem::path model_path(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error) ? path / kModelFile : path;
}

/// Those that it holds, the checkpoint first.
std::vector<std::filesystem::path> files_of_run(const std::filesystem::path& folder);

/// A run's folder, made if need be, and locked against other runs for as long as this lives.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  std::filesystem::path operator/(const char* file) const { return path_ / file; }
  /// Throws if it holds any of a run's files. The event file and error.txt alone are no run.
  void require_no_run() const;
  /// Its files, and no others.
  void remove_run() const;

  /// Starts metrics.csv with the given columns, of which the first is the step. Rows up to `last_step` stay.
  /// The event file is made afresh from them, and the error.txt of an earlier attempt goes.
  void open_metrics(const std::vector<std::string>& columns, int64_t last_step);
  void append_metrics(const std::vector<std::optional<double>>& row) const;

 private:
  std::filesystem::path path_;
  int lock_;
  int metrics_ = -1;
  std::optional<EventFile> events_;
};

}  // namespace tachy::experiment::detail
