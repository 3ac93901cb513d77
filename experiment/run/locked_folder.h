#pragma once

#include <filesystem>
#include <functional>

#include <tachy/core/detail/file.h>

namespace tachy::experiment::detail {

/// Creates a folder if need be, and locks it against other runs until destruction. A forked process does
/// not hold the lock.
class LockedFolder {
 public:
  explicit LockedFolder(const std::filesystem::path& path);
  ~LockedFolder();
  LockedFolder(const LockedFolder&) = delete;
  LockedFolder& operator=(const LockedFolder&) = delete;

  /// Stays valid if the folder is renamed. In messages, show it through display_path().
  const std::filesystem::path& path() const { return path_; }

 private:
  tachy::detail::Descriptor handle_;
  tachy::detail::Descriptor lock_;
  std::filesystem::path path_;
};

/// Runs `action` on rank 0, which alone has the folder. If it throws, all ranks throw.
void on_folder_rank(const std::function<void()>& action);

}  // namespace tachy::experiment::detail
