#include <cmath>

#include <tachy/core/compile.h>
#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/device/device_comparison.h>

namespace tachy::experiment::detail {

bool DeviceComparison::supports(Precision precision) const {
  return precision != Precision::bf16 || tachy::detail::gpu_info(device_).has_bfloat16();
}

void DeviceComparison::run(const std::string& name, const std::function<void()>& action) {
  label_ = name;
  const Precision precision = current_precision();
  set_precision(Precision::fp32);
  try {
    action();
  } catch (const Error& error) {
    result_.failures.push_back(fmt::format("{}: {}", name, error.what()));
  }
  set_precision(precision);
}

void DeviceComparison::run_steps(const std::string& name, Precision precision, double tolerance,
                                 const std::function<TestStep(const Rng&)>& make) {
  if (!supports(precision)) return;
  run(fmt::format("{} in {}", name, to_string(precision)), [&] {
    const TestStep on_cpu = make(Rng(0));
    const TestStep on_gpu = make(Rng(0, device_));
    const auto compiled = compile(on_gpu);
    for (int call = 0; call < 4; ++call) {
      set_precision(precision);
      const std::vector<Tensor> actual = call == 0 ? on_gpu() : compiled();
      set_precision(Precision::fp32);
      const std::vector<Tensor> expected = on_cpu();
      for (size_t i = 0; i < expected.size(); ++i) check_elements(actual[i], expected[i], tolerance);
    }
  });
}

void DeviceComparison::record(const std::string& what, double difference, double allowed) {
  ++result_.comparisons;
  if (allowed > 0) result_.worst = std::max(result_.worst, difference / allowed);
  if (difference <= allowed) return;
  result_.disagrees = true;
  result_.failures.push_back(fmt::format("{}: {} differs by {:.3g}, and the tolerance is {:.3g}", label_,
                                         what, difference, allowed));
}

void DeviceComparison::check_elements(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    tachy::detail::fail("the result is {} {}, not {} {}", to_string(actual.dtype()),
                        to_string(actual.shape()), to_string(expected.dtype()), to_string(expected.shape()));
  }
  const std::vector<double> found = actual.to(Device()).to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double largest = 0;
  double difference = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::isfinite(wanted[i])) largest = std::max(largest, std::abs(wanted[i]));
    if (found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]))) continue;
    difference =
        std::isfinite(found[i] - wanted[i]) ? std::max(difference, std::abs(found[i] - wanted[i])) : INFINITY;
  }
  record("an element", difference, is_floating(expected.dtype()) ? tolerance * (1 + largest) : 0);
}

void DeviceComparison::check_norm(const std::string& what, const Tensor& actual, const Tensor& expected,
                                  double tolerance) {
  const Tensor wanted = expected.to(DType::float64);
  record(what, norm(actual.to(Device()) - wanted).item<double>(), tolerance * norm(wanted).item<double>());
}

void DeviceComparison::check_updates(const NamedTensors& start, const NamedTensors& actual,
                                     const NamedTensors& expected, double tolerance) {
  for (const auto& [name, before] : start) {
    const Tensor wanted = expected.at(name).to(DType::float64);
    const auto distance = [&](const Tensor& other) {
      return norm(other.to(Device()) - wanted).item<double>();
    };
    const double rounding = 1e-6 * norm(wanted).item<double>();
    record(name, distance(actual.at(name)),
           is_floating(before.dtype()) ? tolerance * distance(before) + rounding : 0);
  }
}

}  // namespace tachy::experiment::detail
