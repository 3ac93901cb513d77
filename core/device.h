#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tachy {

/// Where a tensor lives and its ops run. The default is the CPU.
struct Device {
  enum class Kind : uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

constexpr bool is_gpu(Device device) { return device.kind != Device::Kind::cpu; }

/// Reads "cpu", "cuda" or "cuda:N".
Device parse_device(std::string_view name);
std::string to_string(Device device);

/// Waits for all work queued on the device, as for a timing. Reading a tensor's values waits implicitly.
void synchronize(Device device);

/// The bytes that can still be allocated on the device.
size_t available_memory(Device device = {});
/// Throws an OutOfMemoryError that names `purpose` if available_memory() is below `bytes`.
void require_memory(double bytes, std::string_view purpose, Device device = {});

}  // namespace tachy
