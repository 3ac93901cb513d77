#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tachy/experiment/run/locked_folder.h>

namespace tachy::experiment::detail {

/// Where a run or a sweep writes: the user's folder, or while it replaces an earlier one there, a folder
/// within that. The earlier one is left untouched until the replacement has ended well.
class Destination {
 public:
  /// Locks the folder, and completes a swap that a kill cut short.
  explicit Destination(const std::filesystem::path& folder);
  ~Destination();
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;

  /// It stays valid if the folder is renamed; see LockedFolder.
  const std::filesystem::path& path() const { return (replacement_ ? *replacement_ : folder_).path(); }

  /// Prepares for new runs in these folders within it, where "" is the folder itself. If they would take the
  /// place of a run or a sweep, they go to an empty replacement folder.
  void overwrite(const std::vector<std::string>& runs);
  /// Goes on with the replacement that was begun earlier.
  void enter_replacement();

  /// After a stop that the user asked for, a replacement takes the earlier one's place, and that is kept
  /// aside. Once the run or sweep has finished, what was kept aside is deleted.
  void conclude(bool has_finished);
  /// After a signal, a replacement stays where it is, for a resume to take up.
  void interrupt() const;
  /// After a failure it stays too, but a resume takes up the earlier one.
  void fail(const std::string& message) const;
  /// Deletes what a run or sweep that never began has written.
  void abandon();

 private:
  LockedFolder folder_;
  std::optional<LockedFolder> replacement_;
};

/// The folder within `folder` in which a replacement trains.
std::filesystem::path replacement_in(const std::filesystem::path& folder);
/// The `given` folder, or the replacement in it if that was interrupted.
std::filesystem::path folder_to_resume(const std::filesystem::path& given);
/// Whether it is one of those in which a Destination keeps a replacement or a replaced run.
bool is_side_folder(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
