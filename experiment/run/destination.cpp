// A swap moves many files, so the name of the replacement's folder records how far it has come:
//   replacement.tachy  the new run trains, and the old one is in place
//   waiting.tachy      the old run's files are moving to outgoing.tachy
//   incoming.tachy     the new run's files are moving into place
// Each stage can be repeated, so whoever locks the folder next completes it.

#include <algorithm>
#include <array>

#include <tachy/core/detail/fail.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/sweep_plan.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::display_path;
using tachy::detail::warn_once;

namespace {

constexpr const char* kReplacement = "replacement.tachy";
constexpr const char* kWaiting = "waiting.tachy";
constexpr const char* kIncoming = "incoming.tachy";
constexpr const char* kOutgoing = "outgoing.tachy";
/// Backups of replaced runs, kept until a replacement finishes: the oldest and the latest.
constexpr std::array kReplaced{"replaced.tachy", "replaced-later.tachy"};

/// The run folders of the sweep in `folder`, relative to it; empty if it holds no sweep.
std::vector<std::string> runs_of_sweep(const fs::path& folder) {
  std::vector<std::string> runs;
  if (!holds_sweep(folder)) return runs;
  for (const SweepPlan::Run& run : read_plan(folder).runs) runs.push_back(run.folder);
  return runs;
}

/// Removes `top / inner` and its parents below `top`, as far as they are empty.
void remove_empty(const fs::path& top, const fs::path& inner) {
  std::error_code ignored;
  for (fs::path within = inner; !within.empty(); within = within.parent_path()) {
    if (fs::is_directory(fs::symlink_status(top / within))) fs::remove(top / within, ignored);
  }
}

/// Calls `take` on the relative path of each file of the run or sweep in `folder`, and of the `more` runs.
void take_files(const fs::path& folder, const std::vector<std::string>& more,
                const std::function<void(const fs::path&)>& take) {
  std::vector<std::string> runs = runs_of_sweep(folder);
  runs.insert(runs.end(), more.begin(), more.end());
  runs.emplace_back();
  for (const fs::path run : runs) {
    for (const fs::path& file : files_of_run(folder / run)) take(run / file.filename());
    remove_empty(folder, run);
  }
  if (holds_sweep(folder)) take(kSweepFile);
}

void delete_files(const fs::path& folder) {
  take_files(folder, {}, [&](const fs::path& file) { fs::remove(folder / file); });
}

/// Deletes tachy's files in `top / name`. The folder itself stays if the user has put anything in it.
void delete_side_folder(const fs::path& top, const char* name) {
  delete_files(top / name);
  remove_empty(top, name);
}

void move_file(const fs::path& from, const fs::path& to) {
  tachy::detail::make_folders(to.parent_path());
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return;
  // A run's folder may be a link to another disk.
  fs::copy_file(from, to, fs::copy_options::overwrite_existing);
  fs::remove(from);
}

/// Moves the contents of `from` into `to`, renaming any whose name is taken, and removes `from`.
void merge_into(const fs::path& from, const fs::path& to) {
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(from), {})) {
    const fs::path target = to / entry.filename();
    if (fs::is_directory(fs::symlink_status(entry))) {
      merge_into(entry, fs::is_directory(target) ? target : unused_name(target));
    } else {
      move_file(entry, unused_name(target));
    }
  }
  fs::remove(from);
}

bool is_in_swap(const fs::path& folder) {
  std::error_code error;
  return std::ranges::any_of(std::array{kWaiting, kIncoming, kOutgoing},
                             [&](const char* name) { return fs::exists(folder / name, error); });
}

void complete_swap(const fs::path& folder) {
  if (fs::exists(folder / kWaiting)) {
    take_files(folder, runs_of_sweep(folder / kWaiting),
               [&](const fs::path& file) { move_file(folder / file, folder / kOutgoing / file); });
    fs::rename(folder / kWaiting, folder / kIncoming);
  }
  if (fs::exists(folder / kIncoming)) merge_into(folder / kIncoming, folder);
  if (!fs::exists(folder / kOutgoing)) return;
  const bool has_oldest = holds_run(folder / kReplaced[0]) || holds_sweep(folder / kReplaced[0]);
  const char* name = kReplaced[has_oldest ? 1 : 0];
  delete_side_folder(folder, name);
  if (fs::exists(folder / name)) return merge_into(folder / kOutgoing, folder / name);
  fs::rename(folder / kOutgoing, folder / name);
}

}  // namespace

Destination::Destination(const fs::path& folder) : given_(folder), folder_(folder) {
  complete_swap(folder_.path());
}

Destination::~Destination() {
  if (std::error_code not_empty; replacement_) fs::remove(folder_.path() / kReplacement, not_empty);
}

fs::path Destination::current_name() const {
  std::error_code error;
  return fs::equivalent(given_, folder_.path(), error) ? given_ : fs::path(display_path(folder_.path()));
}

void Destination::overwrite(const std::vector<std::string>& runs) {
  const fs::path& folder = folder_.path();
  for (const std::string& run : runs) require_no_foreign_files(folder / run);
  std::vector<std::string> replaced = runs_of_sweep(folder);
  replaced.insert(replaced.end(), runs.begin(), runs.end());
  bool is_occupied = holds_run(folder) || holds_sweep(folder);
  for (const std::string& run : replaced) {
    if (run.empty() || !holds_run(folder / run)) continue;
    const LockedFolder require_unlocked(folder / run);
    is_occupied = true;
  }
  if (!is_occupied && !fs::exists(folder / kReplacement)) return;
  enter_replacement();
  delete_files(path());
}

void Destination::enter_replacement() { replacement_.emplace(folder_.path() / kReplacement); }

void Destination::conclude(bool has_finished) {
  const fs::path& folder = folder_.path();
  if (replacement_) {
    remove_error(path());
    fs::rename(folder / kReplacement, folder / kWaiting);
    replacement_.reset();
    complete_swap(folder);
    if (!has_finished)
      warn_once(fmt::format("the earlier run is kept in {} until its replacement has finished",
                            display_path(folder / kReplaced[0])));
  }
  if (!has_finished) return;
  for (const char* name : kReplaced) delete_side_folder(folder, name);
}

void Destination::interrupt() const {
  if (!replacement_) return;
  warn_once(fmt::format("{} holds the earlier run until its replacement in {} has finished",
                        display_path(folder_.path()), display_path(path())));
}

void Destination::fail(const std::string& message) const {
  if (!replacement_) return;
  write_error(path(), message);
  warn_once(fmt::format("{} still holds the earlier run; its failed replacement is in {}",
                        display_path(folder_.path()), display_path(path())));
}

void Destination::abandon() {
  replacement_ ? delete_side_folder(folder_.path(), kReplacement) : delete_files(path());
}

fs::path replacement_in(const fs::path& folder) { return folder / kReplacement; }

fs::path folder_to_resume(const fs::path& given) {
  fs::path folder = tachy::detail::expand_home(given);
  if (is_in_swap(folder)) const Destination completes_swap(folder);
  fs::path replacement = folder / kReplacement;
  if (std::error_code error;
      !fs::is_directory(replacement, error) || (!holds_run(replacement) && !holds_sweep(replacement)))
    return folder;
  if (!read_error(replacement)) return replacement;
  warn_once(fmt::format("this is the earlier run in {}; to continue its failed replacement, resume {}",
                        display_path(folder), display_path(replacement)));
  return folder;
}

bool is_side_folder(const fs::path& folder) {
  return std::ranges::count(std::array{kReplacement, kWaiting, kIncoming, kOutgoing, kReplaced[0],
                                       kReplaced[1], kFormat1ReplacedFolder},
                            folder.filename().native()) > 0;
}

}  // namespace tachy::experiment::detail
