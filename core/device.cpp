#include <charconv>

#include <tachy/core/detail/cuda_module.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/device.h>
#include <tachy/core/error.h>

namespace tachy {

Device parse_device(std::string_view name) {
  if (name == "cpu") return {};
  if (name == "cuda") return {Device::Kind::cuda, 0};
  if (name.starts_with("cuda:")) {
    int index = -1;
    const auto [end, error] = std::from_chars(name.data() + 5, name.data() + name.size(), index);
    if (error == std::errc() && end == name.data() + name.size() && index >= 0)
      return {Device::Kind::cuda, index};
  }
  if (name.starts_with("gpu"))
    detail::refuse("unknown device '{}'; did you mean 'cuda{}'?", name, name.substr(3));
  detail::refuse_name("device", name, {"cpu", "cuda", "cuda:0"});
}

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

size_t available_memory(Device device) { return detail::backend_for(device).available_bytes(); }

void require_memory(double bytes, std::string_view purpose, Device device) {
  const auto available = static_cast<double>(detail::backend_for(device).available_bytes());
  if (bytes > available) {
    throw OutOfMemoryError(fmt::format("not enough memory for {}: it needs {}, and {} has {} available",
                                       purpose, detail::readable_bytes(bytes), to_string(device),
                                       detail::readable_bytes(available)));
  }
}

void synchronize(Device device) { detail::backend_for(device).synchronize(); }

namespace detail {

Backend& backend_for(Device device) { return is_gpu(device) ? cuda_backend(device) : cpu_backend(); }

std::string readable_bytes(double bytes) {
  if (bytes < 1e3) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"kB", "MB", "GB", "TB"}) {
    bytes /= 1e3;
    if (bytes < 1e3) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.3g} TB", bytes);
}

}  // namespace detail
}  // namespace tachy
