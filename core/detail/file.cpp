#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <system_error>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>

namespace tachy::detail {

namespace fs = std::filesystem;

constexpr std::string_view kDescriptorFolder = "/proc/self/fd/";

fs::path expand_home(const fs::path& path) {
  const std::string& text = path.native();
  if (!text.starts_with('~')) return path;
  const size_t end = std::min(text.find('/'), text.size());
  const std::string user = text.substr(1, end - 1);
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  if (home != nullptr && *home != 0) return home + text.substr(end);
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  user.empty() ? getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found)
               : getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  if (found == nullptr && user.empty()) refuse("{} starts with ~, but HOME is not set", text);
  return found == nullptr ? path : fs::path(found->pw_dir + text.substr(end));
}

std::string display_path(const fs::path& path) {
  const std::string& text = path.native();
  if (!text.starts_with(kDescriptorFolder)) return text;
  const size_t end = std::min(text.find('/', kDescriptorFolder.size()), text.size());
  std::error_code error;
  const fs::path name = fs::read_symlink(text.substr(0, end), error);
  if (!name.is_absolute()) return text;
  const fs::path relative = name.lexically_relative(fs::current_path(error));
  return (relative.empty() || *relative.begin() == ".." ? name : relative).string() + text.substr(end);
}

void reserve_standard_descriptors() {
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (::fcntl(number, F_GETFD) >= 0) continue;
    const int opened = ::open("/", O_PATH | O_CLOEXEC);
    if (opened > STDERR_FILENO) ::close(opened);  // another thread reserved it first
  }
}

Descriptor::Descriptor(const fs::path& path, int flags, const Descriptor* folder) {
  reserve_standard_descriptors();
  number_ = ::openat(folder != nullptr ? folder->number_ : AT_FDCWD, path.c_str(), flags | O_CLOEXEC, 0666);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

fs::path Descriptor::path() const { return fmt::format("{}{}", kDescriptorFolder, number_); }

bool Descriptor::is_at(const fs::path& path, const Descriptor* folder) const {
  struct stat own {};
  struct stat there {};
  return ::fstat(number_, &own) == 0 &&
         ::fstatat(folder != nullptr ? folder->number_ : AT_FDCWD, path.c_str(), &there, 0) == 0 &&
         own.st_dev == there.st_dev && own.st_ino == there.st_ino;
}

void fail_to_write(const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot write {}: {}", display_path(path), cause);
}

void write_fully(int descriptor, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(path);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return;
  const std::string message =
      fmt::format("cannot make the folder {}: {}", display_path(folder), error.message());
  if (error == std::errc::no_space_on_device) throw Error(message);
  throw InputError(message);
}

std::string ReplacingFile::temporary_prefix(std::string_view name) {
  constexpr size_t kLongest = 200;  // file systems allow 255 bytes
  return fmt::format(".{}.tachy-", name.substr(0, kLongest));
}

// Each writer locks the first of a series of temporary names that is free. So no two share a file, and what a
// killed process left behind is used again and does not pile up.
ReplacingFile::ReplacingFile(const fs::path& path) : path_(expand_home(path)) {
  std::error_code error;
  if (!path_.has_filename() || fs::is_directory(path_, error) || fs::is_other(path_, error))
    refuse("cannot write '{}': it is a folder or a device; give the name of a file", display_path(path_));
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  make_folders(folder);
  folder_ = Descriptor(folder, O_PATH | O_DIRECTORY);
  if (!folder_) fail_to_write(path_);
  bool has_locks = true;
  for (uint64_t number = 0;; number = has_locks ? number + 1 : std::random_device()()) {
    const std::string name = temporary_prefix(path_.filename().native()) + std::to_string(number);
    file_ = Descriptor(name, O_WRONLY | O_CREAT | O_NOFOLLOW | (has_locks ? 0 : O_EXCL), &folder_);
    if (!file_) {
      // Skip a name that belongs to another user, or is not a regular file.
      const int cause = errno;
      if (::faccessat(folder_.number(), name.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0) continue;
      errno = cause;
      fail_to_write(path_);
    }
    if (has_locks && ::flock(file_.number(), LOCK_EX | LOCK_NB) != 0) {
      has_locks = errno == EWOULDBLOCK;  // some network file systems have no locks
      if (!has_locks) ::unlinkat(folder_.number(), name.c_str(), 0);
      continue;
    }
    if (!file_.is_at(name, &folder_)) continue;  // the previous writer has just renamed it
    if (::ftruncate(file_.number(), 0) != 0) fail_to_write(path_);
    temporary_ = name;
    break;
  }
  // Keep the permissions of the file that is replaced.
  if (struct stat old{}; ::stat(path_.c_str(), &old) == 0)
    ::fchmod(file_.number(), (old.st_mode & ACCESSPERMS) | S_IWUSR);
}

ReplacingFile::~ReplacingFile() {
  if (!temporary_.empty()) ::unlinkat(folder_.number(), temporary_.c_str(), 0);
}

void ReplacingFile::write(std::string_view bytes) { write_fully(file_.number(), bytes, path_); }

void ReplacingFile::commit() {
  if (::fsync(file_.number()) != 0 && errno != EINVAL) fail_to_write(path_);
  if (::renameat(folder_.number(), temporary_.c_str(), folder_.number(), path_.filename().c_str()) != 0)
    fail_to_write(path_);
  temporary_.clear();
}

void replace_file(const fs::path& path, std::string_view contents) {
  ReplacingFile file(path);
  file.write(contents);
  file.commit();
}

void require_readable(const fs::path& path) {
  const fs::path file = expand_home(path);
  if (::access(file.c_str(), R_OK) != 0) {
    const std::string cause = std::generic_category().message(errno);
    refuse("cannot read {}: {}", display_path(file), cause);
  }
  if (fs::is_directory(file)) refuse("cannot read {}: it is a folder", display_path(file));
}

std::string read_file(const fs::path& path) {
  require_readable(path);
  std::ifstream stream(expand_home(path), std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

}  // namespace tachy::detail
