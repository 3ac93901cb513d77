#include <algorithm>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/experiment/device/device_comparison.h>

namespace tachy::experiment::detail {

void DeviceComparison::of(const std::string& subject, const std::function<void()>& action) {
  subject_ = subject;
  const Precision precision = current_precision();
  set_precision(Precision::fp32);
  try {
    action();
  } catch (const Error& error) {
    result_.failures.push_back(fmt::format("{}: {}", subject, error.what()));
  }
  set_precision(precision);
}

void DeviceComparison::note(const std::string& what, double difference, double allowed) {
  ++result_.comparisons;
  if (allowed > 0) result_.worst = std::max(result_.worst, difference / allowed);
  if (difference <= allowed) return;
  result_.disagrees = true;
  result_.failures.push_back(fmt::format("{}: {} differs by {:.3g}, and the tolerance is {:.3g}", subject_,
                                         what, difference, allowed));
}

void DeviceComparison::elements(const Tensor& actual, const Tensor& expected, double tolerance) {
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
  note("an element", difference, is_floating(expected.dtype()) ? tolerance * (1 + largest) : 0);
}

void DeviceComparison::lengths(const std::string& what, const Tensor& actual, const Tensor& expected,
                               double tolerance) {
  const Tensor wanted = expected.to(DType::float64);
  note(what, norm(actual.to(Device()) - wanted).item<double>(), tolerance * norm(wanted).item<double>());
}

void DeviceComparison::moves(const NamedTensors& start, const NamedTensors& actual,
                             const NamedTensors& expected, double tolerance) {
  for (const auto& [name, before] : start) {
    const Tensor wanted = expected.at(name).to(DType::float64);
    const auto length = [&](const Tensor& other) { return norm(other.to(Device()) - wanted).item<double>(); };
    const double rounding = 1e-6 * norm(wanted).item<double>();
    note(name, length(actual.at(name)),
         is_floating(before.dtype()) ? tolerance * length(before) + rounding : 0);
  }
}

}  // namespace tachy::experiment::detail
