#include <algorithm>
#include <cmath>

#include <tachy/check/detail/comparison.h>
#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>

namespace tachy {
namespace check {

void Comparison::of(const std::string& subject, const std::function<void()>& action) {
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

void Comparison::note(const std::string& what, double difference, double allowed) {
  ++result_.comparisons;
  if (allowed > 0) result_.worst = std::max(result_.worst, difference / allowed);
  if (!(difference <= allowed))
    result_.failures.push_back(
        fmt::format("{}: {} differs by {:.3g}, and may by {:.3g}", subject_, what, difference, allowed));
}

void Comparison::elements(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    detail::fail("the result is {} {}, not {} {}", to_string(actual.dtype()), to_string(actual.shape()),
                 to_string(expected.dtype()), to_string(expected.shape()));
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

void Comparison::moves(const NamedTensors& start, const NamedTensors& actual, const NamedTensors& expected,
                       double tolerance) {
  for (const auto& [name, before] : start) {
    const Tensor wanted = expected.at(name).to(DType::float64);
    const auto length = [&](const Tensor& other) { return norm(other.to(Device()) - wanted).item<double>(); };
    const double rounding = 1e-6 * norm(wanted).item<double>();
    note(name, length(actual.at(name)),
         is_floating(before.dtype()) ? tolerance * length(before) + rounding : 0);
  }
}

}  // namespace check

namespace {

constexpr std::pair<const char*, void (*)(check::Comparison&)> kParts[] = {
    {"ops", check::compare_op_table},          {"large-ops", check::compare_large_ops},
    {"precisions", check::compare_precisions}, {"random", check::compare_random_numbers},
    {"optimisers", check::compare_optimisers}, {"sac", check::compare_sac},
    {"wrn", check::compare_wide_resnet},
};

}  // namespace

std::vector<std::string> check_names() {
  std::vector<std::string> names;
  for (const auto& [name, compare] : kParts) names.emplace_back(name);
  return names;
}

CheckResult check_device(Device device, const std::string& name) {
  const size_t part = detail::index_of_name("check", name, check_names());
  if (!detail::is_gpu(device))
    detail::refuse("the check compares a GPU with the CPU; name one, such as cuda");
  synchronize(device);
  check::Comparison comparison(device, name);
  kParts[part].second(comparison);
  return comparison.result();
}

}  // namespace tachy
