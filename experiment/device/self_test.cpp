#include <fmt/core.h>

#include <cstdlib>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/gpu_cache.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/experiment/device/self_test.h>

namespace tachy::experiment::detail {
namespace {

using tachy::detail::recall_verdict;
using tachy::detail::remember_verdict;

constexpr const char* kCheckSubject = "tachy check";

/// Runs on a worker, where the caller's precision, selected algorithms, NoGrad and Shard neither apply nor
/// change.
CheckResult self_test_on_worker(Device gpu, Precision precision) {
  DeviceComparison comparison(gpu, "self-test");
  tachy::detail::BackgroundTask([&] {
    set_num_threads(1);
    run_self_test(comparison, precision);
    // The worker outlives the test.
    set_precision(Precision::fp32);
    tachy::detail::selected_algorithms().clear();
  }).wait();
  return comparison.result();
}

std::string verdict_of_self_test(Device gpu, Precision precision) {
  // With TACHY_COMPILE=off or profile, no CUDA graph is tested, so the result is cached under another key.
  const char* mode = std::getenv("TACHY_COMPILE");
  const std::string subject = fmt::format("self-test in {}{}", to_string(precision),
                                          mode == nullptr ? "" : std::string(", TACHY_COMPILE=") + mode);
  if (const auto known = recall_verdict(gpu, subject)) return *known;
  const CheckResult result = self_test_on_worker(gpu, precision);
  std::string verdict = result.failures.empty() ? "" : result.failures.front();
  verdict = verdict.substr(0, verdict.find('\n'));
  if (verdict.empty() || result.disagrees) remember_verdict(gpu, subject, verdict);
  return verdict;
}

}  // namespace

std::string self_test_failure(Device gpu, Precision precision) {
  const auto failed = [&](const char* test, const std::string& verdict) {
    return fmt::format("{0} failed {1} ({2}); 'tachy check --device {0}' tests it again", to_string(gpu),
                       test, verdict);
  };
  if (const auto verdict = recall_verdict(gpu, kCheckSubject); verdict && !verdict->empty())
    return failed("its last check", *verdict);
  for (const Precision each : {Precision::fp32, precision}) {
    if (const std::string verdict = verdict_of_self_test(gpu, each); !verdict.empty())
      return failed("its self-test", verdict);
  }
  return "";
}

void forget_self_tests(Device gpu) {
  const std::optional<std::string> check = recall_verdict(gpu, kCheckSubject);
  tachy::detail::forget_verdicts(gpu);
  if (check) remember_check(gpu, *check);
}

void remember_check(Device gpu, const std::string& failure) { remember_verdict(gpu, kCheckSubject, failure); }

}  // namespace tachy::experiment::detail
