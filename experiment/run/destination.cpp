// A swap moves many files, so the name of the replacement's folder records how far it has come:
//   replacement.tachy  the new run trains, and the old one is in place
//   waiting.tachy      the old run's files are moving to outgoing.tachy
//   incoming.tachy     the new run's files are moving into place
// Each stage can be repeated, so whoever locks the folder next completes it.

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <mutex>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/pieces.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/sweep_plan.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::Descriptor;
using tachy::detail::display_path;
using tachy::detail::refuse;
using tachy::detail::warn_once;

namespace {

constexpr const char* kReplacement = "replacement.tachy";
constexpr const char* kWaiting = "waiting.tachy";
constexpr const char* kIncoming = "incoming.tachy";
constexpr const char* kOutgoing = "outgoing.tachy";
/// Backups of replaced runs, kept until a replacement finishes: the oldest and the latest.
constexpr std::array kReplaced{"replaced.tachy", "replaced-later.tachy"};

/// A lock lasts until every copy of its descriptor is closed, and a worker that an environment forks may
/// outlive the run. So in a child, each lock's descriptor becomes a copy of its folder's unlocked handle.
struct HeldLocks {
  HeldLocks() {
    pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                   [] {
                     for (const auto& [lock, handle] : get().handles) ::dup3(handle, lock, O_CLOEXEC);
                     get().mutex.unlock();
                   });
  }

  static HeldLocks& get() {
    static auto* const locks = new HeldLocks();
    return *locks;
  }

  std::mutex mutex;
  std::map<int, int> handles;
};

bool holds_run_or_sweep(const fs::path& folder) { return holds_run(folder) || holds_sweep(folder); }

/// The run folders of the sweep in `folder`, relative to it; empty if it holds no sweep.
std::vector<std::string> runs_of_sweep(const fs::path& folder) {
  return holds_sweep(folder) ? read_plan(folder).folders() : std::vector<std::string>();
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
    for (const fs::path& file : files_of_run(folder / run)) take(run / file.lexically_relative(folder / run));
    remove_empty(folder, run / kPiecesFolder);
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
  const bool has_oldest = holds_run_or_sweep(folder / kReplaced[0]);
  const char* name = kReplaced[has_oldest ? 1 : 0];
  delete_side_folder(folder, name);
  if (fs::exists(folder / name)) return merge_into(folder / kOutgoing, folder / name);
  fs::rename(folder / kOutgoing, folder / name);
}

}  // namespace

LockedFolder::LockedFolder(const fs::path& path) {
  if (path.empty()) refuse("a run needs a folder");
  const fs::path folder = tachy::detail::expand_home(path);
  if (std::error_code error; fs::exists(folder, error) && !fs::is_directory(folder, error))
    refuse("{} is a file, and a run needs a folder", display_path(folder));
  tachy::detail::make_folders(folder);

  const std::lock_guard no_fork(HeldLocks::get().mutex);
  handle_ = Descriptor(folder, O_PATH | O_DIRECTORY);
  if (handle_) lock_ = Descriptor(".", O_RDONLY, &handle_);
  if (const int cause = errno; !lock_)
    refuse("cannot open the folder {}: {}", display_path(folder), std::generic_category().message(cause));
  // Some network file systems have no locks, which is no reason not to run.
  if (::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    refuse("another run is writing to {}; wait for it, or choose another folder", display_path(folder));
  path_ = handle_.path();
  if (!handle_.is_at(path_)) tachy::detail::fail("a run needs /proc to be mounted");
  HeldLocks::get().handles[lock_.number()] = handle_.number();
}

LockedFolder::~LockedFolder() {
  const std::lock_guard no_fork(HeldLocks::get().mutex);
  HeldLocks::get().handles.erase(lock_.number());
  ::flock(lock_.number(), LOCK_UN);
}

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
  bool is_occupied = holds_run_or_sweep(folder);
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

void on_folder_rank(const std::function<void()>& action) {
  tachy::detail::on_rank_zero([&] {
    try {
      action();
    } catch (const fs::filesystem_error& error) {
      tachy::detail::fail("cannot access {}: {}", display_path(error.path1()), error.code().message());
    }
  });
}

fs::path replacement_in(const fs::path& folder) { return folder / kReplacement; }

fs::path folder_to_resume(const fs::path& given) {
  fs::path folder = tachy::detail::expand_home(given);
  if (is_in_swap(folder)) const Destination completes_swap(folder);
  fs::path replacement = folder / kReplacement;
  if (std::error_code error; !fs::is_directory(replacement, error) || !holds_run_or_sweep(replacement))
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
