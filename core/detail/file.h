#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tachy::detail {

/// Writes beside `path` and takes its place in one step, so that after a crash or a full disk `path` holds
/// either the old contents or the new. Failures throw an Error that names the file and the cause.
class ReplacingFile {
 public:
  explicit ReplacingFile(std::filesystem::path path);
  /// Without commit(), it leaves no trace.
  ~ReplacingFile();
  ReplacingFile(const ReplacingFile&) = delete;
  ReplacingFile& operator=(const ReplacingFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_;
};

/// The whole of a small file through a ReplacingFile.
void replace_file(const std::filesystem::path& path, std::string_view contents);

/// Writes all of `bytes` to an open file, or throws an Error that names `path`.
void write_fully(int descriptor, std::string_view bytes, const std::filesystem::path& path);

/// Throws an Error that names `path` and the cause in errno.
[[noreturn]] void fail_to_write(const std::filesystem::path& path);

/// Throws an InputError that says why, if `path` is missing, a folder or unreadable.
void require_readable(const std::filesystem::path& path);

std::string read_file(const std::filesystem::path& path);

}  // namespace tachy::detail
