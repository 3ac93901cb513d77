#include <algorithm>
#include <array>
#include <fstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/run/event_file.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/summary.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::display_path;
using tachy::detail::option_name;
using tachy::detail::refuse;

namespace {

constexpr std::array kRunFiles{kModelFile, kMetricsFile, kConfigFile, kSummaryFile, kCheckpointFile};
constexpr const char* kOtherErrorFile = "error.tachy.txt";
constexpr std::string_view kErrorHeading = "This run failed. tachy removes this file when the run goes on.\n";

bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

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
  return std::ranges::any_of(kRunFiles, is_of) || is_of(kMetricsJournal) || is_of(kErrorFile);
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

bool is_seed_folder(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with("seed-") && name.size() > 5 &&
         name.find_first_not_of("0123456789", 5) == std::string::npos;
}

std::vector<fs::path> files_of_run(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  std::vector<fs::path> files = EventFile::all_in(folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name == kMetricsJournal || is_temporary(name)) files.push_back(entry);
  }
  if (const std::optional<fs::path> error = own_error_file(folder)) files.push_back(*error);
  if (!holds_run(folder)) return files;
  for (const char* name : kRunFiles) {
    if (is_taken(folder / name)) files.push_back(folder / name);
  }
  return files;
}

void require_no_foreign_files(const fs::path& folder) {
  if (holds_run(folder)) return;
  for (const char* name : kRunFiles) {
    if (is_taken(folder / name)) {
      refuse("{} holds a {}, which a new run would replace; choose another {}", display_path(folder), name,
             option_name("out"));
    }
  }
}

void require_no_run(const fs::path& folder) {
  if (holds_run(folder)) {
    refuse("{} already holds a run; resume it, choose another {}, or pass {}", display_path(folder),
           option_name("out"), option_name("overwrite", "true"));
  }
  require_no_foreign_files(folder);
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

}  // namespace tachy::experiment::detail
