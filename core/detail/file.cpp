#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <iterator>
#include <system_error>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>

namespace tachy::detail {

void fail_to_write(const std::filesystem::path& path) {
  fail("cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

void write_fully(int descriptor, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(path);
    if (written > 0) bytes.remove_prefix(written);
  }
}

// One fixed name, so that what a killed process left behind is reused and does not pile up.
ReplacingFile::ReplacingFile(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(path_.string() + ".tmp"),
      descriptor_(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(path_);
}

ReplacingFile::~ReplacingFile() {
  ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void ReplacingFile::write(std::string_view bytes) { write_fully(descriptor_, bytes, path_); }

void ReplacingFile::commit() {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  temporary_.clear();
}

void replace_file(const std::filesystem::path& path, std::string_view contents) {
  ReplacingFile file(path);
  file.write(contents);
  file.commit();
}

void require_readable(const std::filesystem::path& path) {
  if (::access(path.c_str(), R_OK) != 0) {
    refuse("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  }
  if (std::filesystem::is_directory(path)) refuse("cannot read {}: it is a folder", path.string());
}

std::string read_file(const std::filesystem::path& path) {
  require_readable(path);
  std::ifstream stream(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

}  // namespace tachy::detail
