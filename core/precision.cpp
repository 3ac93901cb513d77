#include <array>

#include <tachy/core/detail/names.h>
#include <tachy/core/precision.h>

namespace tachy {
namespace {

thread_local Precision precision_of_thread = Precision::fp32;
thread_local bool thread_is_deterministic = false;

constexpr std::array kPrecisionNames{"fp32", "tf32", "bf16"};

}  // namespace

Precision parse_precision(std::string_view name) {
  return static_cast<Precision>(
      detail::index_of_name("precision", name, {kPrecisionNames.begin(), kPrecisionNames.end()}));
}

std::string_view to_string(Precision precision) { return kPrecisionNames.at(static_cast<size_t>(precision)); }

void set_precision(Precision precision) { precision_of_thread = precision; }
Precision current_precision() { return precision_of_thread; }

void set_deterministic(bool on) { thread_is_deterministic = on; }
bool is_deterministic() { return thread_is_deterministic; }

}  // namespace tachy
