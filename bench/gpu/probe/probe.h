#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>
#include <library_types.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace probe {

using Values = std::vector<double>;
using Cells = std::vector<std::string>;

// The questions. Each prints one Markdown table, a row at a time.
void winograd();
void bfloat16();
void find();
void batch_norm();
void batch_norm_edges();
void capture();
void epilogue();
void nccl();

void check(cudaError_t status, const char* what);

/// Calls create(&object, arguments...) and returns the object, which destroy will release.
template <class Object, class Status, class... Parameters, class... Arguments>
std::shared_ptr<Object> make(Status (*create)(Object**, Parameters...), Status (*destroy)(Object*),
                             Arguments... arguments) {
  Object* object = nullptr;
  if (const int status = create(&object, arguments...)) {
    throw std::runtime_error(fmt::format("status {} on making a handle or descriptor", status));
  }
  return {object, destroy};
}

/// The one stream, non-blocking so that it can be captured.
cudaStream_t stream();

/// Null for no bytes, which is how cuDNN is told that there is no workspace.
std::shared_ptr<void> device_bytes(size_t bytes);

/// Numbers on the device as float, bfloat16 or half, `offset` elements past a 256-byte boundary.
class Buffer {
 public:
  explicit Buffer(const Values& values, cudaDataType type = CUDA_R_32F, size_t offset = 0);

  void* data() const { return start_; }
  size_t element_bytes() const { return type_ == CUDA_R_32F ? 4 : 2; }
  /// Waits for the stream. A reference starts from these, as they are rounded to the type.
  Values read() const;
  /// Fills it with NaN, so that what a call leaves unwritten shows.
  void poison() const;

 private:
  cudaDataType type_;
  size_t size_;
  std::shared_ptr<void> memory_;
  void* start_;
};

/// Uniform in [-1, 1), and the same for the same seed.
Values noise(size_t size, unsigned seed);

/// The largest difference over the largest wanted magnitude; NaN if either side has one.
double error_of(const Values& got, const Values& wanted);

/// Runs work eagerly and then as a graph, and says whether it leaves the same bits in its outputs.
std::string replayed(const std::function<void()>& work, const std::vector<Buffer>& outputs);

/// The answer, or the failure that came in its place.
std::string attempt(const std::function<std::string()>& answer);

void print_head(const std::string& caption, const Cells& titles);
void print_row(const Cells& cells);

}  // namespace probe
