#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tachy/core/detail/file.h>

// The files of a run's or a sweep's folder, and which of them tachy wrote.
namespace tachy::experiment::detail {

inline constexpr const char* kBestModelFile = "best_model.safetensors";
/// In the metadata of a best model, and of no other.
inline constexpr const char* kBestScoreKey = "best_score";
/// The best model as of the checkpoint, while a later one has its place.
inline constexpr const char* kEarlierBestModel = ".best_model.tachy";
inline constexpr const char* kCheckpointFile = "checkpoint.safetensors";
inline constexpr const char* kConfigFile = "config.toml";
/// Holds the error message of a failed run in a sweep, or of a failed replacement.
inline constexpr const char* kErrorFile = "error.txt";
inline constexpr const char* kMetricsFile = "metrics.csv";
/// A hidden copy of metrics.csv, from which that is restored if another program edits it.
inline constexpr const char* kMetricsJournal = ".metrics.tachy";
inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr const char* kSummaryFile = "summary.json";
inline constexpr const char* kSweepFile = "sweep.json";

/// `path` itself, or the model file in it if it is a folder.
inline std::filesystem::path model_path(const std::filesystem::path& path) {
  const std::filesystem::path full = tachy::detail::expand_home(path);
  std::error_code error;
  return std::filesystem::is_directory(full, error) ? full / kModelFile : full;
}

/// Whether `folder` has a checkpoint or a summary that tachy wrote.
bool holds_run(const std::filesystem::path& folder);
bool holds_sweep(const std::filesystem::path& folder);
/// Whether `folder` is called seed-N, as the runs of a sweep are.
bool is_seed_folder(const std::filesystem::path& folder);
/// The files that tachy wrote for a run in `folder`, pieces included. Those that holds_run() looks for come
/// last.
std::vector<std::filesystem::path> files_of_run(const std::filesystem::path& folder);
/// Throws if a new run would replace a file that tachy did not write.
void require_no_foreign_files(const std::filesystem::path& folder);
/// Throws if a new run would replace any file.
void require_no_run(const std::filesystem::path& folder);
void require_no_sweep(const std::filesystem::path& folder);

/// Whether anything has this name, be it a broken link.
bool is_taken(const std::filesystem::path& path);
/// `path` if nothing has that name, and else the first free one of NAME-2.EXT, NAME-3.EXT and so on.
std::filesystem::path unused_name(const std::filesystem::path& path);
/// Renames a file that another program has changed to NAME.edited.EXT, with a warning.
void set_aside(const std::filesystem::path& file);

/// Writes error.txt, or where the user has a file of that name, error.tachy.txt.
void write_error(const std::filesystem::path& folder, const std::string& message);
/// The message that write_error() wrote, if any.
std::optional<std::string> read_error(const std::filesystem::path& folder);
void remove_error(const std::filesystem::path& folder);

/// Resolves the path for `what`, a report or an export. Throws if it is a folder, has the name of a run's own
/// file, or is one of the files of `runs` under another name.
std::filesystem::path side_file(const std::filesystem::path& given, std::string_view what,
                                const std::vector<std::filesystem::path>& runs = {});

/// Writes to a path from side_file(): atomically for a file, and directly for a pipe or a device.
void write_side_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace tachy::experiment::detail
