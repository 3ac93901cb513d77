// What the three libraries share: handles, and the memory that their operands take.
#pragma once

#include <set>

#include "arithmetic.h"
#include "streams.h"

namespace tachy::simulator {

enum class Library { blas, blas_lt, dnn };

struct Handle {
  Library library;
  int device;
  cudaStream_t stream = nullptr;
  // cuBLAS: the caller's workspace, if it gave one.
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  // cuDNN: fingerprints of what has run outside a capture.
  std::set<uint64_t> warmed{};
};

// Both allocate or free device memory, so neither may happen during a capture.
void* create_handle(Library library);
void destroy_handle(Handle& handle);

// Null if `library` has no such handle.
Handle* lookup_handle(const void* address, Library library);
// A handle works only while the device that made it is the current one.
void require_current(const Handle& handle);

// Add an operand or a workspace to the ranges of `work`, unless it is empty.
void add_range(Work& work, const char* name, const View& view, bool written);
void add_workspace(Work& work, const char* name, void* begin, size_t bytes);

// Whether two elements could share an address.
bool overlaps_itself(const View& view);

// A hash of the view's type, sizes and strides.
uint64_t fingerprint(uint64_t hash, const View& view);

// Reads the host scalars, which are double for double data and otherwise float.
Blend read_blend(const void* alpha, const void* beta, Type type);

}  // namespace tachy::simulator
