#include "dnn.h"

namespace tachy::simulator {
namespace {

Handle& existing_handle(cudnnHandle_t address) {
  Handle* handle = lookup_handle(address, Library::dnn);
  if (handle == nullptr) refuse(CUDNN_STATUS_BAD_PARAM, "the handle does not exist");
  return *handle;
}

bool is_packed(const View& view, std::initializer_list<int> inner_to_outer, int axes) {
  int64_t span = 1;
  for (const int axis : inner_to_outer) {
    const bool packed = axes-- > 0;
    if (view.size[axis] == 1) continue;
    if (packed ? view.stride[axis] != span : view.stride[axis] < span) return false;
    span = view.stride[axis] * view.size[axis];
  }
  return true;
}

}  // namespace

Handle& find_dnn_handle(cudnnHandle_t address) {
  Handle& handle = existing_handle(address);
  require_current(handle);
  return handle;
}

Type element_type(const char* name, cudnnDataType_t type) {
  require(type == CUDNN_DATA_BFLOAT16 || type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_DOUBLE,
          CUDNN_STATUS_NOT_SUPPORTED, name, "has a type that is not simulated");
  return type == CUDNN_DATA_BFLOAT16 ? Type::bfloat16
         : type == CUDNN_DATA_FLOAT  ? Type::float32
                                     : Type::float64;
}

View read_tensor(const char* name, cudnnTensorDescriptor_t descriptor) {
  cudnnDataType_t type{};
  int rank = 0, sizes[CUDNN_DIM_MAX] = {}, strides[CUDNN_DIM_MAX] = {};
  require(descriptor != nullptr &&
              cudnnGetTensorNdDescriptor(descriptor, CUDNN_DIM_MAX, &type, &rank, sizes, strides) == 0 &&
              rank >= 4,
          CUDNN_STATUS_BAD_PARAM, name, "has a descriptor that is null, unset or of fewer than 4 dimensions");
  require(rank == 4, CUDNN_STATUS_NOT_SUPPORTED, name, "has more than the 4 dimensions that are simulated");
  View view{nullptr, element_type(name, type)};
  for (int axis = 0; axis < 4; ++axis) {
    require(strides[axis] > 0, CUDNN_STATUS_NOT_SUPPORTED, name, "has a stride that is not positive");
    view.size[axis] = sizes[axis];
    view.stride[axis] = strides[axis];
  }
  return view;
}

bool is_nchw(const View& view, int axes) { return is_packed(view, {3, 2, 1, 0}, axes); }
bool is_nhwc(const View& view, int axes) { return is_packed(view, {1, 3, 2, 0}, axes); }

void bind_tensor(Work& work, const char* name, View& view, const void* address, bool written,
                 size_t alignment) {
  require(address != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, name, "is null");
  require(is_aligned(address, alignment), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, name,
          "is not aligned to 16 bytes");
  require(!written || !overlaps_itself(view), CUDNN_STATUS_NOT_SUPPORTED, name, "overlaps itself");
  view = view.at(address);
  add_range(work, name, view, written);
}

void bind_space(Work& work, const char* name, void* address, size_t given, size_t needed) {
  require(given >= needed && (address != nullptr || given == 0), CUDNN_STATUS_BAD_PARAM, name,
          "is null or smaller than the query said");
  require(given == 0 || is_aligned(address, 16), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, name,
          "is not aligned to 16 bytes");
  add_workspace(work, name, address, given);
}

Blend read_dnn_blend(const void* alpha, const void* beta, Type type) {
  require(alpha != nullptr && beta != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "alpha or beta is null");
  return read_blend(alpha, beta, type);
}

void submit_dnn(Handle& handle, uint64_t configuration, Work work) {
  Stream& stream = find_current_stream(handle.stream);
  const uint64_t key = mix(configuration, reinterpret_cast<uintptr_t>(&stream));
  // Assumed: the first run may load kernels or allocate.
  if (!handle.warmed.contains(key)) {
    refuse_in_capture(stream,
                      "cuDNN was captured before this handle ran the same configuration on this stream");
  }
  submit(stream, std::move(work));
  handle.warmed.insert(key);
}

}  // namespace tachy::simulator

using namespace tachy::simulator;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return dnn_call(__func__, [&] {
    require(handle != nullptr, CUDNN_STATUS_BAD_PARAM, "handle is null");
    *handle = static_cast<cudnnHandle_t>(create_handle(Library::dnn));
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return dnn_call(__func__, [&] { destroy_handle(existing_handle(handle)); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  return dnn_call(__func__, [&] {
    Handle& found = existing_handle(handle);
    require(find_stream(streamId).device == found.device, CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH,
            "the stream and the handle belong to different devices");
    found.stream = streamId;
  });
}
