#include <algorithm>

#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/rl/replay/row_ring.h>

namespace tachy::rl::detail {

RowRing::RowRing(int64_t capacity, int64_t width, Device device)
    : capacity_(capacity), width_(width), device_(device), block_rows_(capacity) {
  constexpr int64_t kBlockFloats = 4 << 20;
  const auto fits = [&] {
    return 2.0 * sizeof(float) * static_cast<double>(capacity) * static_cast<double>(width) <=
           static_cast<double>(available_memory(device_));
  };
  if (!fits()) device_ = Device();
  if (!is_gpu(device_) && !fits()) block_rows_ = std::clamp<int64_t>(kBlockFloats / width, 1, capacity);
  reach(1);
}

void RowRing::reach(int64_t count) {
  int64_t first = std::ssize(blocks_) * block_rows_;
  if (first >= count) return;
  require_memory(sizeof(float) * static_cast<double>(std::max(count - first, block_rows_) * width_),
                 fmt::format("a replay buffer of {} steps (buffer_size)", count), device_);
  for (; first < count; first += block_rows_)
    blocks_.push_back(zeros({std::min(block_rows_, capacity_ - first), width_}, DType::float32, device_));
}

void RowRing::write(int64_t number, std::span<const float> row) {
  const int64_t place = number % capacity_;
  reach(place + 1);
  blocks_[place / block_rows_].copy_from(row, place % block_rows_ * width_);
}

const float* RowRing::at(int64_t place) const {
  if (place < 0 || place >= capacity_ || place / block_rows_ >= std::ssize(blocks_))
    tachy::detail::refuse("the replay buffer has no row {}", place);
  return static_cast<const float*>(tachy::detail::address_of(blocks_[place / block_rows_])) +
         place % block_rows_ * width_;
}

Tensor RowRing::take(const Tensor& places) const {
  if (block_rows_ == capacity_ && device_ == places.device()) return tachy::take(blocks_.front(), places);
  const auto copy_rows = [this](std::span<const HostArray> in, std::span<HostArray> out) {
    float* next = out[0].values<float>().data();
    for (const int64_t place : in[0].values<int64_t>()) next = std::copy_n(at(place), width_, next);
  };
  return host_kernel("take_from_host", {places}, {{{places.numel(), width_}}}, copy_rows).front();
}

experiment::AppendLog RowRing::log(int64_t added) const {
  const int64_t first = std::max<int64_t>(added - capacity_, 0);
  std::vector<Tensor> parts;
  for (int64_t next = first; parts.empty() || next < added; next += parts.back().size(0)) {
    const int64_t place = next % capacity_;
    const Tensor& block = blocks_[place / block_rows_];
    parts.push_back(
        slice(block, 0, place % block_rows_, std::min(place % block_rows_ + added - next, block.size(0))));
  }
  return {first, parts};
}

void RowRing::check(const experiment::AppendLog& log, int64_t added) const {
  const Shape wanted(std::min(added, capacity_), width_);
  if (log.shape() != wanted)
    tachy::detail::refuse("the tensor 'rows' has shape {}, not {}", to_string(log.shape()),
                          to_string(wanted));
  if (log.end() != added) tachy::detail::refuse("the tensor 'rows' ends at row {}, not {}", log.end(), added);
}

void RowRing::load(const experiment::AppendLog& log) {
  reach(log.end() - log.first());
  int64_t next = log.first();
  for (const Tensor& part : this->log(log.end()).rows(log.first(), log.end())) {
    log.copy_to(part, next);
    next += part.size(0);
  }
}

}  // namespace tachy::rl::detail
