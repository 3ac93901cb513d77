#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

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

/// Where a run or a sweep writes: the user's folder, or a subfolder while it overwrites an earlier run. The
/// earlier run is left untouched until its replacement has ended without an error.
class Destination {
 public:
  /// Locks the folder, and completes a swap that a killed process left half done.
  explicit Destination(const std::filesystem::path& folder);
  ~Destination();
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;

  /// The folder to write to. It stays valid after a rename; see LockedFolder.
  const std::filesystem::path& path() const { return (replacement_ ? *replacement_ : folder_).path(); }
  /// The user's folder as it was given, or its new name if it has been renamed.
  std::filesystem::path current_name() const;

  /// Prepares for new runs in these subfolders, where "" is the folder itself. If they would take the
  /// place of a run or a sweep, they go to an empty replacement folder.
  void overwrite(const std::vector<std::string>& runs);
  /// Switches to the replacement folder, which an earlier process may have begun.
  void enter_replacement();

  /// Call when training has finished or stopped on request. A replacement moves into place, and the earlier
  /// run is kept as a backup until `has_finished`.
  void conclude(bool has_finished);
  /// Call after a signal. A replacement stays in its subfolder, and a resume continues it.
  void interrupt() const;
  /// Call after an error. A replacement stays in its subfolder, but a resume continues the earlier run.
  void fail(const std::string& message) const;
  /// Deletes the files of a run or sweep that failed before its first step.
  void abandon();

 private:
  std::filesystem::path given_;
  LockedFolder folder_;
  std::optional<LockedFolder> replacement_;
};

/// Runs `action` on rank 0, which alone has the folder. If it throws, all ranks throw.
void on_folder_rank(const std::function<void()>& action);

/// The folder within `folder` in which a replacement trains.
std::filesystem::path replacement_in(const std::filesystem::path& folder);
/// The `given` folder, or the replacement in it if that was interrupted.
std::filesystem::path folder_to_resume(const std::filesystem::path& given);
/// Whether `folder` is a subfolder in which a Destination keeps a replacement or a replaced run.
bool is_side_folder(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
