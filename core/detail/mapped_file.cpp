#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/tensor_impl.h>

namespace tachy::detail {
namespace {

/// The deleter of a Storage whose memory is part of a mapping.
struct MappedStorage {
  void operator()(Storage* storage) const {
    storage->data = nullptr;
    delete storage;
  }

  std::shared_ptr<char> mapping;
};

}  // namespace

MappedFile::MappedFile(const Descriptor& file, size_t size) {
  void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.number(), 0);
  if (data == MAP_FAILED) refuse("{}", std::generic_category().message(errno));
  data_.reset(static_cast<char*>(data), [size](char* start) { ::munmap(start, size); });
}

Tensor MappedFile::tensor_at(size_t offset, const Shape& shape, DType dtype) const {
  const std::shared_ptr<Storage> storage(new Storage(), MappedStorage{data_});
  storage->data = data_.get() + offset;
  storage->bytes = shape.numel() * size_of(dtype);
  return make_tensor(storage, Layout::dense(shape, dtype));
}

bool is_mapped(const Tensor& tensor) {
  return std::get_deleter<MappedStorage>(impl_of(tensor).storage) != nullptr;
}

void for_each_chunk(const Tensor& tensor, const std::function<void(int64_t begin, int64_t end)>& use) {
  constexpr int64_t kChunkBytes = int64_t{4} << 20;
  const auto width = static_cast<int64_t>(size_of(tensor.dtype()));
  for (int64_t begin = 0; begin < tensor.numel(); begin += kChunkBytes / width) {
    const int64_t end = std::min(begin + kChunkBytes / width, tensor.numel());
    use(begin, end);
    // The pages come back from the file if they are read again, so they must not have been written to. Those
    // at either end may be shared with another tensor.
    if (!is_mapped(tensor) || impl_of(tensor).storage->version > 0) continue;
    const auto page = static_cast<int64_t>(::sysconf(_SC_PAGESIZE));
    char* start = static_cast<char*>(address_of(tensor));
    const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % page);
    const int64_t bytes = (end * width - lead) / page * page;
    if (bytes > 0) ::madvise(start + lead, bytes, MADV_DONTNEED);
  }
}

}  // namespace tachy::detail
