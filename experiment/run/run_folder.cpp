#include <algorithm>
#include <array>
#include <fstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/run/best_model.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/metrics_file.h>
#include <tachy/experiment/run/pieces.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/summary.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::display_path;
using tachy::detail::option_name;
using tachy::detail::refuse;

namespace {

constexpr std::array kRunFiles{kModelFile, kMetricsFile, kConfigFile, kSummaryFile, kCheckpointFile};
constexpr std::array kReservedFiles{kCheckpointFile, kConfigFile,  kErrorFile, kMetricsFile,  kMetricsJournal,
                                    kModelFile,      kSummaryFile, kSweepFile, kBestModelFile};
constexpr const char* kOtherErrorFile = "error.tachy.txt";
constexpr std::string_view kErrorHeading = "This run failed. tachy removes this file when the run goes on.\n";

/// The first bytes of a regular file, or an empty string for any other path.
std::string start_of(const fs::path& path) {
  std::string text(size_t{1} << 16, 0);
  if (std::error_code error; !fs::is_regular_file(path, error)) return {};
  text.resize(std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  return text;
}

std::optional<fs::path> own_error_file(const fs::path& folder) {
  if (is_taken(folder / kOtherErrorFile)) return folder / kOtherErrorFile;
  if (start_of(folder / kErrorFile).starts_with(kErrorHeading)) return folder / kErrorFile;
  return std::nullopt;
}

bool is_temporary(const std::string& name) {
  const auto is_of = [&](const char* file) {
    return name.starts_with(tachy::detail::ReplacingFile::temporary_prefix(file));
  };
  return std::ranges::any_of(kRunFiles, is_of) || is_of(kMetricsJournal) || is_of(kErrorFile) ||
         is_of(kBestModelFile);
}

/// Whether `path` has the name of a run's file, or is a file of one of `runs` under another name.
bool is_of_a_run(const fs::path& path, const std::vector<fs::path>& runs) {
  const std::string name = path.filename();
  if (std::ranges::count(kReservedFiles, name) > 0 || name.find("tfevents") != std::string::npos) return true;
  if (path.parent_path().filename() == kPiecesFolder) return true;
  std::error_code error;
  for (const fs::path& run : runs) {
    for (const char* file : kReservedFiles) {
      if (fs::equivalent(run / file, path, error)) return true;
    }
  }
  return false;
}

}  // namespace

bool holds_run(const fs::path& folder) {
  try {
    if (std::error_code error; fs::is_regular_file(folder / kCheckpointFile, error) &&
                               is_checkpoint(tachy::detail::map_safetensors(folder / kCheckpointFile)))
      return true;
  } catch (const InputError&) {  // the checkpoint is damaged; the summary can still identify the run
  }
  return is_summary(start_of(folder / kSummaryFile));
}

bool holds_sweep(const fs::path& folder) {
  std::error_code error;
  return fs::exists(folder / kSweepFile, error);
}

bool is_seed_folder(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with("seed-") && name.size() > 5 &&
         name.find_first_not_of("0123456789", 5) == std::string::npos;
}

std::vector<fs::path> files_of_run(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  std::vector<fs::path> files = EventFile::all_in(folder);
  std::ranges::copy(pieces_in(folder), std::back_inserter(files));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name == kMetricsJournal || name == kEarlierBestModel || is_temporary(name)) files.push_back(entry);
  }
  if (const std::optional<fs::path> error = own_error_file(folder)) files.push_back(*error);
  if (!holds_run(folder)) return files;
  if (BestModel::is_own(folder / kBestModelFile)) files.push_back(folder / kBestModelFile);
  for (const char* name : kRunFiles) {
    if (is_taken(folder / name)) files.push_back(folder / name);
  }
  return files;
}

void require_no_foreign_files(const fs::path& folder) {
  if (holds_run(folder)) return;
  const auto refuse_for = [&](const char* name) {
    refuse("{} holds a {}, which a new run would replace; choose another {}", display_path(folder), name,
           option_name("out"));
  };
  for (const char* name : kRunFiles) {
    if (is_taken(folder / name)) refuse_for(name);
  }
  if (BestModel::is_own(folder / kBestModelFile)) refuse_for(kBestModelFile);
}

void require_no_run(const fs::path& folder) {
  if (holds_run(folder)) {
    refuse("{} already holds a run; resume it, choose another {}, or pass {}", display_path(folder),
           option_name("out"), option_name("overwrite", "true"));
  }
  require_no_foreign_files(folder);
}

void require_no_sweep(const fs::path& folder) {
  if (!holds_sweep(folder)) return;
  refuse(
      "{} already holds a sweep; resume it, give its options with only new seeds, choose another {}, or pass "
      "{} to replace it",
      display_path(folder), option_name("out"), option_name("overwrite", "true"));
}

bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

fs::path unused_name(const fs::path& path) {
  fs::path name = path;
  for (int number = 2; is_taken(name); ++number)
    name.replace_filename(fmt::format("{}-{}{}", path.stem().string(), number, path.extension().string()));
  return name;
}

void set_aside(const fs::path& file) {
  const fs::path copy = unused_name(fs::path(file).replace_extension(".edited" + file.extension().string()));
  fs::rename(file, copy);
  tachy::detail::warn_once(
      fmt::format("{} was changed, so the run writes it again; the changed file is now {}",
                  file.filename().string(), display_path(copy)));
}

void write_error(const fs::path& folder, const std::string& message) {
  const fs::path file = own_error_file(folder).value_or(
      folder / (is_taken(folder / kErrorFile) ? kOtherErrorFile : kErrorFile));
  try {
    tachy::detail::replace_file(file, fmt::format("{}{}\n", kErrorHeading, message));
  } catch (const Error&) {
    // If the disk is full, an empty file can still mark the run as failed.
    const std::ofstream empty(folder / kOtherErrorFile, std::ios::app);
  }
}

std::optional<std::string> read_error(const fs::path& folder) {
  const std::optional<fs::path> file = own_error_file(folder);
  if (!file) return std::nullopt;
  return start_of(*file).erase(0, kErrorHeading.size());
}

void remove_error(const fs::path& folder) {
  while (const std::optional<fs::path> file = own_error_file(folder)) fs::remove(*file);
}

fs::path side_file(const fs::path& given, std::string_view what, const std::vector<fs::path>& runs) {
  fs::path path = tachy::detail::expand_home(given);
  if (path.empty()) refuse("{} needs the name of a file", what);
  const std::string name = printable(path.string());
  std::error_code error;
  if (fs::is_directory(path, error) || !path.has_filename())
    refuse("{} is a folder; give the name of a file", name);
  if (fs::is_other(path, error)) return path;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  if (error) refuse("cannot write {}: {}", name, error.message());
  if (is_of_a_run(path, runs) || is_of_a_run(resolved, runs))
    refuse("{} is the name of a run's own file; give {} another name", name, what);
  return resolved;
}

void write_side_file(const fs::path& path, std::string_view contents) {
  if (std::error_code error; !fs::is_other(path, error)) return tachy::detail::replace_file(path, contents);
  if (!(std::ofstream(path) << contents << std::flush)) tachy::detail::fail_to_write(path);
}

}  // namespace tachy::experiment::detail
