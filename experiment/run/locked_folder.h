#pragma once

#include <filesystem>
#include <string>

#include <tachy/core/detail/file.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/error.h>

namespace tachy::experiment::detail {

/// A folder, made if need be, and locked against other runs for as long as this lives. A forked process does
/// not hold the lock.
class LockedFolder {
 public:
  explicit LockedFolder(const std::filesystem::path& path);
  ~LockedFolder();
  LockedFolder(const LockedFolder&) = delete;
  LockedFolder& operator=(const LockedFolder&) = delete;

  /// A path through an open descriptor. It leads to this folder even after that is renamed, or the working
  /// folder changes.
  const std::filesystem::path& path() const { return path_; }

 private:
  tachy::detail::Descriptor handle_;
  tachy::detail::Descriptor lock_;
  std::filesystem::path path_;
};

/// Replaces the path of each LockedFolder in a message by the name that the folder has now.
std::string with_folder_names(std::string message);

/// Runs `action`, and passes the message of its error through with_folder_names().
template <class Action>
auto naming_folders(const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    const std::string message = with_folder_names(error.what());
    if (message == error.what()) throw;
    if (dynamic_cast<const InputError*>(&error) != nullptr) throw InputError(message);
    throw Error(message);
  }
}

/// on_first_rank() for an action on a LockedFolder, whose path means nothing to the other ranks.
template <class Action>
void on_folder_rank(const Action& action) {
  tachy::detail::on_first_rank([&] { naming_folders(action); });
}

}  // namespace tachy::experiment::detail
