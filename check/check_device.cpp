#include <tachy/check/check_device.h>
#include <tachy/check/comparison.h>
#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/device/self_test.h>

namespace tachy {
namespace {

void compare_self_test(check::Comparison& comparison) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    if (check::can_run(comparison, precision)) experiment::detail::run_self_test(comparison, precision);
  }
}

constexpr std::pair<const char*, void (*)(check::Comparison&)> kParts[] = {
    {"self-test", compare_self_test},
    {"ops", check::compare_op_table},
    {"large-ops", check::compare_large_ops},
    {"precisions", check::compare_precisions},
    {"random", check::compare_random_numbers},
    {"optimisers", check::compare_optimisers},
    {"sac", check::compare_sac},
    {"wrn", check::compare_wide_resnet},
};

}  // namespace

bool check::can_run(const Comparison& comparison, Precision precision) {
  return precision != Precision::bf16 || detail::gpu_info(comparison.device()).has_bfloat16();
}

std::vector<std::string> check_names() {
  std::vector<std::string> names;
  for (const auto& [name, compare] : kParts) names.emplace_back(name);
  return names;
}

CheckResult check_device(Device device, const std::string& name) {
  const size_t part = detail::index_of_name("check", name, check_names());
  if (!is_gpu(device)) detail::refuse("the check compares a GPU with the CPU; name one, such as cuda");
  synchronize(device);
  check::Comparison comparison(device, name);
  kParts[part].second(comparison);
  return comparison.result();
}

}  // namespace tachy
