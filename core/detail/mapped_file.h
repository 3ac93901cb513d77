#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include <tachy/core/detail/file.h>
#include <tachy/core/safetensors.h>

// Tensors that stay in their file until they are read, so that restoring a checkpoint does not hold the state
// in memory twice.
namespace tachy::detail {

/// As load_safetensors(), but large tensors are mapped. It is also the quick way to a file's metadata.
TensorFile map_safetensors(const std::filesystem::path& path);

/// A file mapped into memory, copy-on-write.
class MappedFile {
 public:
  MappedFile(const Descriptor& file, size_t size);

  /// A tensor on the bytes from `offset`, which keeps the mapping alive.
  Tensor tensor_at(size_t offset, const Shape& shape, DType dtype) const;

 private:
  std::shared_ptr<char> data_;
};

bool is_mapped(const Tensor& tensor);

/// Calls `use` on consecutive ranges of a contiguous tensor's elements, whose lengths, except the last, are
/// multiples of 8. If the tensor is mapped, only the current range stays in memory.
void for_each_chunk(const Tensor& tensor, const std::function<void(int64_t begin, int64_t end)>& use);

}  // namespace tachy::detail
