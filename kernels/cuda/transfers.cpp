#include <algorithm>
#include <cstring>

#include <tachy/core/detail/backend.h>
#include <tachy/kernels/cuda/transfers.h>

namespace tachy::cuda {
namespace {

constexpr size_t kBlockBytes = size_t{4} << 20;

std::byte* pinned_block() {
  void* memory = nullptr;
  TACHY_CHECKED(cudaHostAlloc, &memory, kBlockBytes, cudaHostAllocDefault);
  return static_cast<std::byte*>(memory);
}

}  // namespace

Transfers::Transfers(cudaStream_t stream) : stream_(stream), download_block_(pinned_block()) {
  for (Block& block : ring_) block = {Pinned(pinned_block()), make_event(cudaEventDisableTiming)};
}

void Transfers::upload(void* target, const void* host, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    if (used_ == kBlockBytes) {
      const size_t next = (current_ + 1) % ring_.size();
      TACHY_CHECKED(cudaEventRecord, ring_[current_].drained.get(), stream_);
      TACHY_CHECKED(cudaEventSynchronize, ring_[next].drained.get());
      current_ = next;
      used_ = 0;
    }
    const size_t part = std::min(bytes - done, kBlockBytes - used_);
    std::byte* staged = ring_[current_].memory.get() + used_;
    std::memcpy(staged, static_cast<const std::byte*>(host) + done, part);
    TACHY_CHECKED(cudaMemcpyAsync, static_cast<std::byte*>(target) + done, staged, part,
                  cudaMemcpyHostToDevice, stream_);
    used_ += detail::aligned(part);
    done += part;
  }
}

void Transfers::download(void* host, const void* source, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kBlockBytes) {
    const size_t part = std::min(bytes - done, kBlockBytes);
    TACHY_CHECKED(cudaMemcpyAsync, download_block_.get(), static_cast<const std::byte*>(source) + done, part,
                  cudaMemcpyDeviceToHost, stream_);
    TACHY_CHECKED(cudaStreamSynchronize, stream_);
    std::memcpy(static_cast<std::byte*>(host) + done, download_block_.get(), part);
  }
}

}  // namespace tachy::cuda
