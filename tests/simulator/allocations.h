// Device memory and pinned host memory.
#pragma once

#include <cstddef>

namespace tachy::simulator {

// Whether work on `device` may use all of these bytes: they lie in one allocation of its own or of mapped
// host memory. No bytes at an allocation's end count as inside.
bool is_reachable(const void* begin, size_t bytes, int device);

// While one exists, AddressSanitizer lets code touch device memory.
struct DeviceAccess {
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

// Overwrites a workspace as a library might. Of a large one only the two ends, to stay quick.
void scribble(void* begin, size_t bytes);

}  // namespace tachy::simulator
