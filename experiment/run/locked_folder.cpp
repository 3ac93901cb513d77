#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run/locked_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::Descriptor;
using tachy::detail::display_path;
using tachy::detail::refuse;

namespace {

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

void on_folder_rank(const std::function<void()>& action) {
  tachy::detail::on_rank_zero([&] {
    try {
      action();
    } catch (const fs::filesystem_error& error) {
      tachy::detail::fail("cannot access {}: {}", display_path(error.path1()), error.code().message());
    }
  });
}

}  // namespace tachy::experiment::detail
