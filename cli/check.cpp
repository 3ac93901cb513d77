#include <fmt/core.h>

#include <tachy/check/check_device.h>
#include <tachy/cli/commands.h>
#include <tachy/core/cuda.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/precision.h>
#include <tachy/experiment/device/self_test.h>

namespace tachy::cli {

int check(const Request& request) {
  constexpr size_t kShownFailures = 10;
  const experiment::Settings& settings = request.settings;
  const Device device = parse_device(experiment::option_or<std::string>(settings, "device", "cuda"));
  set_deterministic(experiment::option_or(settings, "deterministic", false));
  const bool runs_all = !settings.contains("only");
  const std::vector<std::string> names = runs_all ? check_names() : std::vector{settings.at("only").text()};
  if (runs_all && device.kind == Device::Kind::cuda) experiment::detail::forget_self_tests(device);
  size_t failures = 0;
  for (const std::string& name : names) {
    const CheckResult result = check_device(device, name);
    if (name == names.front())
      print(fmt::format("{} against the CPU; {}\n", cuda_status().devices.at(device.index),
                        cuda_status().versions));
    print(fmt::format("{:<12}{:<8}{:>5} comparisons, the worst at {:.1f}% of its tolerance\n", name,
                      result.failures.empty() ? "ok" : "FAILED", result.comparisons, 100 * result.worst));
    for (size_t i = 0; i < std::min(result.failures.size(), kShownFailures); ++i)
      print(fmt::format("  {}\n", result.failures[i]));
    if (result.failures.size() > kShownFailures)
      print(fmt::format("  and {} more\n", result.failures.size() - kShownFailures));
    if (failures == 0 && !result.failures.empty())
      experiment::detail::remember_check(device, result.failures.front());
    failures += result.failures.size();
  }
  if (failures > 0) detail::fail("{} disagrees with the CPU; do not trust its results", to_string(device));
  if (runs_all) experiment::detail::remember_check(device, "");
  return 0;
}

}  // namespace tachy::cli
