#include "handles.h"

#include <cstdlib>

namespace tachy::simulator {
namespace {

std::list<Handle>& handles() { return lasting<std::list<Handle>>(); }

}  // namespace

void* create_handle(Library library) {
  require_healthy(current_device());
  require_no_capture();
  return &handles().emplace_back(Handle{library, current_device()});
}

void destroy_handle(Handle& handle) {
  require_no_capture();
  finish_device(handle.device);
  handles().remove_if([&](const Handle& other) { return &other == &handle; });
}

Handle* lookup_handle(const void* address, Library library) {
  for (Handle& handle : handles()) {
    if (&handle == address && handle.library == library) return &handle;
  }
  return nullptr;
}

void require_current(const Handle& handle) {
  require(handle.device == current_device(), cudaErrorInvalidResourceHandle,
          "the handle belongs to a device other than the current one");
}

void add_range(Work& work, const char* name, const View& view, bool written) {
  if (view.count() == 0) return;
  int64_t lowest = 0, highest = 0;
  for (int axis = 0; axis < 4; ++axis) {
    (view.stride[axis] < 0 ? lowest : highest) += (view.size[axis] - 1) * view.stride[axis];
  }
  const auto element = static_cast<int64_t>(size_of(view.type));
  const int64_t span = highest - lowest + 1;
  require(view.data != nullptr, cudaErrorInvalidValue, name, "is null");
  require(is_aligned(view.data, element), cudaErrorInvalidValue, name, "is not aligned to its element type");
  work.ranges.push_back({name, static_cast<const char*>(view.data) + lowest * element,
                         static_cast<size_t>(span * element), written, span <= view.count()});
}

void add_workspace(Work& work, const char* name, void* begin, size_t bytes) {
  if (bytes > 0) work.ranges.push_back({name, begin, bytes, true});
}

bool overlaps_itself(const View& view) {
  // Elements cannot overlap if each stride is at least the extent of the axes with smaller strides.
  for (int axis = 0; axis < 4; ++axis) {
    int64_t span = 0;
    for (int other = 0; other < 4; ++other) {
      const int64_t step = std::abs(view.stride[other]);
      if (other != axis && step <= std::abs(view.stride[axis])) span += (view.size[other] - 1) * step;
    }
    if (view.size[axis] > 1 && std::abs(view.stride[axis]) <= span) return true;
  }
  return false;
}

uint64_t fingerprint(uint64_t hash, const View& view) {
  for (int axis = 0; axis < 4; ++axis) hash = mix(mix(hash, view.size[axis]), view.stride[axis]);
  return mix(hash, static_cast<uint64_t>(view.type));
}

Blend read_blend(const void* alpha, const void* beta, Type type) {
  if (type == Type::float64) return {*static_cast<const double*>(alpha), *static_cast<const double*>(beta)};
  return {*static_cast<const float*>(alpha), *static_cast<const float*>(beta)};
}

}  // namespace tachy::simulator
