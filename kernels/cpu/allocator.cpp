#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include <tachy/core/detail/backend.h>
#include <tachy/kernels/cpu/allocator.h>
#include <tachy/kernels/cpu/system.h>

namespace tachy::cpu {
namespace {

// A block is aligned by hand because only calloc() can give zeros without touching them. The byte before it
// holds its offset from the start of the allocation.
void* new_block(size_t bytes, bool zeroed) {
  using detail::kAlignment;
  auto* block =
      static_cast<uint8_t*>(zeroed ? std::calloc(bytes + kAlignment, 1) : std::malloc(bytes + kAlignment));
  if (block == nullptr) return nullptr;
  if (!zeroed) prefer_huge_pages(block, bytes);
  const size_t shift = kAlignment - reinterpret_cast<uintptr_t>(block) % kAlignment;
  block[shift - 1] = shift;
  return block + shift;
}

void free_block(void* data) {
  auto* start = static_cast<uint8_t*>(data);
  std::free(start - start[-1]);
}

/// A thread that finds the lock taken does without, so that a forked child never waits for it.
class KeptBlocks {
 public:
  static constexpr size_t kLeastBytes = 128 << 10;
#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t kMostBytes = 0;  // a kept block would hide a use after its release
#else
  static constexpr size_t kMostBytes = 256 << 20;
#endif

  /// The newest block of that size. If there is none, it frees that many bytes and returns null.
  void* take(size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    for (size_t i = count_; i-- > 0;) {
      if (blocks_[i].bytes == bytes) return remove(i);
    }
    for (const size_t before = bytes_; count_ > 0 && before - bytes_ < bytes;) free_block(remove(0));
    return nullptr;
  }

  bool keep(void* data, size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || bytes > kMostBytes) return false;
    while (count_ == blocks_.size() || bytes_ + bytes > kMostBytes) free_block(remove(0));
    blocks_[count_++] = {data, bytes};
    bytes_ += bytes;
    return true;
  }

  size_t bytes() const { return bytes_; }

 private:
  struct Block {
    void* data;
    size_t bytes;
  };

  void* remove(size_t i) {
    const Block block = blocks_[i];
    std::shift_left(blocks_.data() + i, blocks_.data() + count_--, 1);
    bytes_ -= block.bytes;
    return block.data;
  }

  std::mutex mutex_;
  /// The oldest is first.
  std::array<Block, 256> blocks_{};
  size_t count_ = 0;
  std::atomic<size_t> bytes_ = 0;
};

// It has no destructor to run, so tensors with static lifetime may still release their memory into it.
constinit KeptBlocks kept_blocks;

}  // namespace

void* allocate_block(size_t bytes, bool zeroed) {
  void* const kept = bytes < KeptBlocks::kLeastBytes ? nullptr : kept_blocks.take(bytes);
  if (kept == nullptr) return new_block(bytes, zeroed);
  return zeroed ? std::memset(kept, 0, bytes) : kept;
}

void release_block(void* data, size_t bytes) {
  if (bytes < KeptBlocks::kLeastBytes || !kept_blocks.keep(data, bytes)) free_block(data);
}

size_t kept_bytes() { return kept_blocks.bytes(); }

}  // namespace tachy::cpu
