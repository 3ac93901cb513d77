#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace tachy::detail {

/// Replaces a leading `~` or `~user` by the home folder, as a shell does.
std::filesystem::path expand_home(const std::filesystem::path& path);

/// `path` as messages should show it. A path through Descriptor::path() becomes the name that the file has
/// now.
std::string display_path(const std::filesystem::path& path);

/// Reserves stdin, stdout and stderr if they are closed, so that printed text cannot land in a file that is
/// opened later. Printing to them still fails.
void reserve_standard_descriptors();

/// An owned file descriptor, opened with O_CLOEXEC.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the arguments of openat(). On failure the object converts to false, and errno has the cause.
  Descriptor(const std::filesystem::path& path, int flags, const Descriptor* folder = nullptr);
  ~Descriptor();
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  int number() const { return number_; }
  /// A path under /proc, which leads to this file even after a rename or a change of working directory.
  std::filesystem::path path() const;
  explicit operator bool() const { return number_ >= 0; }
  /// Whether `path`, relative to `folder` if one is given, still leads to this file.
  bool is_at(const std::filesystem::path& path, const Descriptor* folder = nullptr) const;

 private:
  int number_ = -1;
};

/// Replaces `path` atomically, by a temporary file and a rename, so that after a crash or a full disk it
/// holds either the old contents or the new. Concurrent writers never mix their bytes. Missing folders are
/// created. Failures throw an Error that names the file and the cause.
class ReplacingFile {
 public:
  explicit ReplacingFile(const std::filesystem::path& path);
  /// Removes the temporary file unless commit() has succeeded.
  ~ReplacingFile();
  ReplacingFile(const ReplacingFile&) = delete;
  ReplacingFile& operator=(const ReplacingFile&) = delete;

  void write(std::string_view bytes);
  void commit();

  /// The prefix of the temporary files for the file `name`. A killed process leaves one behind.
  static std::string temporary_prefix(std::string_view name);

 private:
  std::filesystem::path path_;
  Descriptor folder_;
  std::string temporary_;
  Descriptor file_;
};

/// Replaces the contents of `path` atomically; see ReplacingFile.
void replace_file(const std::filesystem::path& path, std::string_view contents);

/// Writes all of `bytes` to an open file, or throws an Error that names `path`.
void write_fully(int descriptor, std::string_view bytes, const std::filesystem::path& path);

/// Throws an Error that names `path` and the cause in errno.
[[noreturn]] void fail_to_write(const std::filesystem::path& path);

/// Creates `folder` and its parents. A full disk gives an Error, and any other cause an InputError.
void make_folders(const std::filesystem::path& folder);

/// Throws an InputError that says why, if `path` is missing, a folder or unreadable.
void require_readable(const std::filesystem::path& path);

std::string read_file(const std::filesystem::path& path);

}  // namespace tachy::detail
