// What cuDNN's convolutions and batch norms share. The descriptors are the real library's.
#pragma once

#include <cudnn.h>

#include "handles.h"

namespace tachy::simulator {

template <class Body>
cudnnStatus_t dnn_call(const char* name, const Body& body) {
  return static_cast<cudnnStatus_t>(call({name, false, CUDNN_STATUS_EXECUTION_FAILED}, body));
}

// For a call to which NOT_SUPPORTED is an ordinary answer.
template <class Body>
cudnnStatus_t dnn_query(const char* name, const Body& body) {
  return static_cast<cudnnStatus_t>(
      call({name, false, CUDNN_STATUS_INTERNAL_ERROR, CUDNN_STATUS_NOT_SUPPORTED}, body));
}

// Refuses a handle of a device other than the current one.
Handle& find_dnn_handle(cudnnHandle_t address);

Type element_type(const char* name, cudnnDataType_t type);
View read_tensor(const char* name, cudnnTensorDescriptor_t descriptor);

// Whether the `axes` innermost axes of that format have no gaps. An axis of size 1 may have any stride.
bool is_nchw(const View& view, int axes = 4);
bool is_nhwc(const View& view, int axes = 4);

// Sets the view's address and adds it to the ranges of `work`. Refuses null and misaligned addresses.
void bind_tensor(Work& work, const char* name, View& view, const void* address, bool written,
                 size_t alignment = 16);
// Refuses a workspace or reserve space that is too small or misaligned.
void bind_space(Work& work, const char* name, void* address, size_t given, size_t needed);

Blend read_dnn_blend(const void* alpha, const void* beta, Type type);

// `configuration` is a fingerprint of all but the addresses and scalars.
void submit_dnn(Handle& handle, uint64_t configuration, Work work);

}  // namespace tachy::simulator
