#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/replay_buffer.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

/// take() of rows from a CPU tensor, with the index and the result on a GPU.
Tensor take_from_host(const Tensor& rows, const Tensor& index) {
  const int64_t width = rows.size(1);
  const auto copy_rows = [rows, width](std::span<const HostArray> in, std::span<HostArray> out) {
    const auto* all = static_cast<const float*>(tachy::detail::address_of(rows));
    float* next = out[0].values<float>().data();
    for (const int64_t row : in[0].values<int64_t>()) next = std::copy_n(all + row * width, width, next);
  };
  return host_kernel("take_from_host", {index}, {{{index.numel(), width}}}, copy_rows).front();
}

}  // namespace

// One row holds a whole transition, so that a sample costs one or two cache misses.
ReplayBuffer::ReplayBuffer(int64_t capacity, int64_t obs_size, int64_t action_size, Device device)
    : widths_{obs_size, action_size, 1, obs_size, 1}, size_(zeros({}, DType::int64, device)) {
  if (std::min({capacity, obs_size, action_size}) < 1) {
    refuse("ReplayBuffer: the capacity and sizes must be at least 1, not {}, {} and {}", capacity, obs_size,
           action_size);
  }
  const int64_t width = 2 * obs_size + action_size + 2;
  const double bytes = static_cast<double>(capacity) * static_cast<double>(width) * sizeof(float);
  if (2 * bytes > static_cast<double>(available_memory(device))) device = Device();
  require_memory(bytes, fmt::format("a replay buffer of {} steps (buffer_size)", capacity), device);
  rows_ = zeros({capacity, width}, DType::float32, device);
  row_.resize(width);
}

int64_t ReplayBuffer::size() const {
  forbid_in_compile("a replay buffer's size() would be frozen");
  return std::min(added_, rows_.size(0));
}

void ReplayBuffer::add(std::span<const float> obs, std::span<const float> action, float reward,
                       std::span<const float> next_obs, bool terminated) {
  add_weighted(obs, action, reward, next_obs, terminated ? 0 : 1);
}

void ReplayBuffer::add_weighted(std::span<const float> obs, std::span<const float> action, float reward,
                                std::span<const float> next_obs, float weight) {
  if (std::ssize(obs) != widths_[0] || std::ssize(action) != widths_[1] || next_obs.size() != obs.size()) {
    refuse(
        "ReplayBuffer::add: observation, action and next observation must have sizes {0}, {1} and {0}, not "
        "{2}, {3} and {4}",
        widths_[0], widths_[1], obs.size(), action.size(), next_obs.size());
  }
  auto next = std::ranges::copy(action, std::ranges::copy(obs, row_.begin()).out).out;
  *next++ = reward;
  *std::ranges::copy(next_obs, next).out = 1 - weight;
  rows_.copy_from(row_, added_ % rows_.size(0) * std::ssize(row_));
  set_added(added_ + 1);
}

Transitions ReplayBuffer::sample(int64_t batch_size, const Rng& rng) const {
  if (added_ == 0) refuse("ReplayBuffer::sample: the buffer is empty");
  const Tensor index = rng.integers({batch_size}, size_);
  const Tensor rows = rows_.device() == size_.device() ? take(rows_, index) : take_from_host(rows_, index);
  const std::vector<Tensor> parts = split(detach(rows), widths_, 1);
  return {parts[0], parts[1], squeeze(parts[2], 1), parts[3], squeeze(parts[4], 1)};
}

NamedTensors ReplayBuffer::state_after(int64_t added) const {
  return {{"rows", slice(rows_, 0, 0, added)}, {"added", experiment::detail::integer_tensor(added)}};
}

NamedTensors ReplayBuffer::state() const { return state_after(added_); }

void ReplayBuffer::check_state(const NamedTensors& state) const {
  check_assignable(state_after(experiment::detail::count_in(state, "added")), state);
}

void ReplayBuffer::load_state(const NamedTensors& state) {
  const int64_t added = experiment::detail::count_in(state, "added");
  assign_all(state_after(added), state);
  set_added(added);
}

void ReplayBuffer::set_added(int64_t added) {
  added_ = added;
  const int64_t filled = size();
  size_.copy_from(std::span(&filled, 1));
}

}  // namespace tachy::rl
