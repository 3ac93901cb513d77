#include "allocations.h"

#include <cstdlib>
#include <cstring>
#include <map>

#include "sanitizer.h"
#include "streams.h"

namespace tachy::simulator {
namespace {

constexpr int kHost = -1;

struct Allocation {
  char* begin;
  size_t bytes;
  int device;
  bool mapped;

  // Every wait lifts and restores the poison, so it covers only the start of a large allocation.
  size_t guarded_bytes() const { return device == kHost ? 0 : std::min<size_t>(bytes, 512 << 10); }
  bool holds(const void* from, size_t count) const {
    return count <= bytes - static_cast<size_t>(static_cast<const char*>(from) - begin);
  }
};

using Allocations = std::map<const void*, Allocation>;
Allocations& allocations() { return lasting<Allocations>(); }

// The allocation that `address` is in or at the end of, or null for pageable memory.
const Allocation* find(const void* address) {
  auto after = allocations().upper_bound(address);
  if (after == allocations().begin()) return nullptr;
  const Allocation& before = (--after)->second;
  return address <= before.begin + before.bytes ? &before : nullptr;
}

size_t free_bytes(int device) {
  size_t left = settings().memory_bytes;
  for (const auto& [begin, allocation] : allocations()) {
    if (allocation.device == device) left -= std::min(left, allocation.bytes);
  }
  return left;
}

void allocate(void** result, size_t bytes, int device, bool mapped) {
  require_healthy(current_device());
  require(result != nullptr, cudaErrorInvalidValue, "the result's address is null");
  require_no_capture();
  void* begin = nullptr;
  if (bytes > 0) {
    const size_t limit = device == kHost ? size_t{16} << 30 : free_bytes(device);
    require(bytes <= limit && posix_memalign(&begin, 256, bytes) == 0, cudaErrorMemoryAllocation,
            "out of memory");
    std::memset(begin, 0xFF, bytes);  // NaN in every floating-point type.
    const Allocation allocation{static_cast<char*>(begin), bytes, device, mapped};
    allocations().emplace(begin, allocation);
    poison(begin, allocation.guarded_bytes());
  }
  *result = begin;
  ++tally().mallocs;
}

/// These scopes nest, as when a collective runs during a stream's work.
int accesses = 0;

void release(void* begin, bool on_host) {
  require_healthy(current_device());
  require_no_capture();
  if (begin == nullptr) return;
  const auto found = allocations().find(begin);
  require(found != allocations().end() && (found->second.device == kHost) == on_host, cudaErrorInvalidValue,
          "the address is not the start of a live allocation of that kind");
  // Assumed: freeing waits for the work that could use the memory. The documentation says that it may.
  for (int device = 0; device < device_count(); ++device) {
    if (on_host || device == found->second.device) finish_device(device);
  }
  allocations().erase(found);
  std::free(begin);
}

// Checks one end of a copy, and returns whether it is pageable.
bool check_end(const char* name, const void* begin, size_t bytes, cudaMemcpyKind kind, bool on_device) {
  require(begin != nullptr, cudaErrorInvalidValue, name, "is null");
  const Allocation* allocation = find(begin);
  require(allocation == nullptr || allocation->holds(begin, bytes), cudaErrorInvalidValue, name,
          "runs past the end of its allocation");
  const bool is_device = allocation != nullptr && allocation->device != kHost;
  const bool is_both = allocation != nullptr && allocation->mapped;
  // A kind that does not match the addresses is undefined behaviour.
  require(kind == cudaMemcpyDefault || is_both || is_device == on_device, cudaErrorInvalidValue, name,
          on_device ? "is not device memory" : "is not host memory");
  return allocation == nullptr;
}

void require_live(const void* begin, size_t bytes) {
  const Allocation* allocation = find(begin);
  require(allocation != nullptr && allocation->holds(begin, bytes), cudaErrorIllegalAddress,
          "its memory has been freed");
}

void copy(void* dst, const void* src, size_t count, cudaMemcpyKind kind, Stream& stream) {
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const bool to_pageable = check_end("dst", dst, count, kind, to_device);
  const bool from_pageable = check_end("src", src, count, kind, from_device);
  require(!overlap({"dst", dst, count}, {"src", src, count}), cudaErrorInvalidValue, "dst overlaps src");
  // Assumed: a graph cannot hold a copy that the driver has to stage.
  if (to_pageable || from_pageable) refuse_in_capture(stream, "a copy of pageable memory cannot be captured");

  // Assumed: a pageable source is staged before the call returns. A pageable destination is written only when
  // the stream gets there, since the documentation says no more than that the call might wait.
  std::string staged(from_pageable ? static_cast<const char*>(src) : "", from_pageable ? count : 0);
  Work work{"cudaMemcpyAsync", &Counts::copies};
  work.run = [=, staged = std::move(staged)] {
    if (!to_pageable) require_live(dst, count);
    if (!from_pageable) require_live(src, count);
    std::memcpy(dst, from_pageable ? staged.data() : src, count);
  };
  submit(stream, std::move(work));
  if (to_pageable || from_pageable) ++tally().pageable_copies;
}

}  // namespace

bool is_reachable(const void* begin, size_t bytes, int device) {
  const Allocation* allocation = find(begin);
  return allocation != nullptr && allocation->holds(begin, bytes) &&
         (allocation->device == device || allocation->mapped);
}

DeviceAccess::DeviceAccess() {
  if (accesses++ > 0) return;
  for (const auto& [begin, allocation] : allocations()) unpoison(begin, allocation.guarded_bytes());
}

DeviceAccess::~DeviceAccess() {
  if (--accesses > 0) return;
  for (const auto& [begin, allocation] : allocations()) poison(begin, allocation.guarded_bytes());
}

void scribble(void* begin, size_t bytes) {
  if (bytes == 0) return;
  const size_t end_bytes = std::min<size_t>(bytes, 32 << 10);
  std::memset(begin, 0xFF, end_bytes);
  std::memset(static_cast<char*>(begin) + bytes - end_bytes, 0xFF, end_bytes);
}

}  // namespace tachy::simulator

using namespace tachy::simulator;

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  const auto body = [&] { allocate(devPtr, size, current_device(), false); };
  return runtime_call(__func__, body, cudaErrorMemoryAllocation);
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned flags) {
  const auto body = [&] {
    constexpr unsigned kKnown = cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
    require((flags & ~kKnown) == 0, cudaErrorInvalidValue, "unknown flags");
    // Unified addressing would map all pinned memory; here only the flag does.
    allocate(pHost, size, kHost, (flags & cudaHostAllocMapped) != 0);
  };
  return runtime_call(__func__, body, cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void* devPtr) {
  return runtime_call(__func__, [&] { release(devPtr, false); });
}

cudaError_t cudaFreeHost(void* ptr) {
  return runtime_call(__func__, [&] { release(ptr, true); });
}

cudaError_t cudaHostGetDevicePointer(void** pDevice, void* pHost, unsigned flags) {
  return runtime_call(__func__, [&] {
    require_healthy(current_device());
    require(pDevice != nullptr && flags == 0, cudaErrorInvalidValue, "pDevice is null or flags is not 0");
    const Allocation* allocation = find(pHost);
    require(allocation != nullptr && allocation->mapped, cudaErrorInvalidValue, "pHost is not mapped memory");
    *pDevice = pHost;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&] {
    require_healthy(current_device());
    require(free != nullptr && total != nullptr, cudaErrorInvalidValue, "a result's address is null");
    *free = free_bytes(current_device());
    *total = settings().memory_bytes;
  });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    Stream& queue = find_stream(stream);  // A copy may go to the stream of any device.
    require(static_cast<unsigned>(kind) <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection,
            "unknown kind");
    if (count > 0) copy(dst, src, count, kind, queue);
  });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    Stream& queue = find_current_stream(stream);  // Assumed: the rule for kernels, not the one for copies.
    if (count == 0) return;
    Work work{"cudaMemsetAsync", &Counts::kernel_launches};
    work.ranges = {{"devPtr", devPtr, count}};
    work.run = [=] { std::memset(devPtr, value, count); };
    submit(queue, std::move(work));
  });
}
