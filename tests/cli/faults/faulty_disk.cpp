// Preloaded into a program, this counts the calls that change files. From call number FULL_FROM on, the disk
// is full; at call number KILL_AT, the process is killed. The write that either interrupts is half done.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

long setting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? -1 : std::strtol(text, nullptr, 10);
}

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

/// Runs `call`, or fails as a full disk does. `begin` does the part of it that comes before a fault.
template <class Call, class Begin>
auto faulty(const Call& call, const Begin& begin) -> decltype(call()) {
  static std::atomic<long> calls = 0;
  const long number = ++calls, full_from = setting("FULL_FROM"), kill_at = setting("KILL_AT");
  if (number == full_from || number == kill_at) begin();
  if (number == kill_at) std::raise(SIGKILL);
  if (full_from < 0 || number < full_from) return call();
  errno = ENOSPC;
  return -1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

ssize_t write(int descriptor, const void* bytes, size_t count) {
  const auto put = [&](size_t part) { return real<decltype(write)>("write")(descriptor, bytes, part); };
  if (descriptor <= STDERR_FILENO || lseek(descriptor, 0, SEEK_CUR) < 0) return put(count);
  return faulty([&] { return put(count); }, [&] { put(count / 2); });
}

// A kill loses nothing that was written, so the tests need not wait for the disk.
int fsync(int /*descriptor*/) {
  return faulty([] { return 0; }, [] {});
}

int rename(const char* from, const char* to) noexcept {
  return faulty([&] { return real<decltype(rename)>("rename")(from, to); }, [] {});
}

int renameat(int from_folder, const char* from, int to_folder, const char* to) noexcept {
  return faulty([&] { return real<decltype(renameat)>("renameat")(from_folder, from, to_folder, to); },
                [] {});
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
