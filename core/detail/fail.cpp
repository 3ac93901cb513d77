#include <cstdio>
#include <mutex>
#include <set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ranks.h>

namespace tachy::detail {

void warn_once(const std::string& text) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::lock_guard lock(mutex);
  if (this_rank() == 0 && said.insert(text).second) std::fprintf(stderr, "warning: %s\n", text.c_str());
}

}  // namespace tachy::detail
