#include <fmt/ranges.h>

#include <sstream>

#include <tachy/core/conv_tuning.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/selected_algorithms.h>

namespace tachy {

detail::SelectedAlgorithms& detail::selected_algorithms() {
  thread_local SelectedAlgorithms selected;
  return selected;
}

std::string conv_picks() {
  std::vector<std::string> entries;
  for (const auto& [key, algorithm] : detail::selected_algorithms())
    entries.push_back(fmt::format("{}={}", key, algorithm));
  return fmt::format("{}", fmt::join(entries, " "));
}

void set_conv_picks(const std::string& picks) {
  detail::SelectedAlgorithms parsed;
  std::istringstream entries(picks);
  for (std::string entry; entries >> entry;) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos)
      detail::refuse("set_conv_picks: each entry must look like PASS:SHAPE=NAME, not '{}'", entry);
    const std::string& name = parsed[entry.substr(0, equals)] = entry.substr(equals + 1);
    if (!entry.starts_with(detail::kGpuKeyPrefix)) parse_conv_algorithm(name);
  }
  detail::selected_algorithms() = std::move(parsed);
}

}  // namespace tachy
