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

/// Waits until the device has done all that is queued, as before reading a clock. Reading a tensor's values
/// waits by itself.
void synchronize(Device device);

/// The bytes that the device can spare.
size_t available_memory(Device device = {});
/// Throws an OutOfMemoryError that names `purpose` if `device` cannot spare that many bytes.
void require_memory(double bytes, std::string_view purpose, Device device = {});

}  // namespace tachy
