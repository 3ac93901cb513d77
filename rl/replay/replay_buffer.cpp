#include <algorithm>
#include <numeric>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/replay/frame_store.h>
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

NamedTensors without_frames(NamedTensors state) {
  std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("frames."); });
  return state;
}

ReplaySpec flat_spec(int64_t capacity, int64_t obs_size, int64_t action_size, Device device) {
  if (std::min({capacity, obs_size, action_size}) < 1) {
    refuse("ReplayBuffer: the capacity and sizes must be at least 1, not {}, {} and {}", capacity, obs_size,
           action_size);
  }
  return {.observations = detail::unbounded_box({obs_size}),
          .action_size = action_size,
          .capacity = capacity,
          .device = device};
}

}  // namespace

int64_t size_of(const std::vector<Column>& columns) {
  int64_t size = 0;
  for (const Column& column : columns) size += column.shape.numel();
  return size;
}

NamedTensors split_columns(const Tensor& floats, const std::vector<Column>& columns) {
  NamedTensors named;
  int64_t first = 0;
  for (const auto& [name, shape, dtype] : columns) {
    Shape batch = shape;
    batch.insert(0, floats.size(0));
    named[name] = reshape(slice(floats, 1, first, first + shape.numel()), batch).to(dtype);
    first += shape.numel();
  }
  return named;
}

// One row holds a whole transition, so that a sample costs one or two cache misses.
ReplayBuffer::ReplayBuffer(const ReplaySpec& spec)
    : obs_size_(spec.obs_size()),
      columns_(spec.columns),
      frames_(std::make_unique<detail::FrameStore>(spec.observations, obs_size_,
                                                   2 * spec.n_envs * (spec.n_steps + 1))),
      widths_{frames_->packed_size(), spec.action_size, 1, frames_->packed_size(), 1, size_of(columns_)},
      size_(zeros({}, DType::int64, spec.device)) {
  if (spec.capacity < 1) refuse("ReplayBuffer: the capacity must be at least 1, not {}", spec.capacity);
  const int64_t width = std::reduce(widths_.begin(), widths_.end());
  const double bytes = static_cast<double>(spec.capacity) * static_cast<double>(width) * sizeof(float);
  const bool stays_on_cpu =
      frames_->has_frames() || 2 * bytes > static_cast<double>(available_memory(spec.device));
  const Device device = stays_on_cpu ? Device() : spec.device;
  require_memory(bytes, fmt::format("a replay buffer of {} steps (buffer_size)", spec.capacity), device);
  rows_ = zeros({spec.capacity, width}, DType::float32, device);
  row_.resize(width);
}

ReplayBuffer::ReplayBuffer(int64_t capacity, int64_t obs_size, int64_t action_size, Device device)
    : ReplayBuffer(flat_spec(capacity, obs_size, action_size, device)) {}

ReplayBuffer::ReplayBuffer(ReplayBuffer&&) noexcept = default;
ReplayBuffer& ReplayBuffer::operator=(ReplayBuffer&&) noexcept = default;
ReplayBuffer::~ReplayBuffer() = default;

int64_t ReplayBuffer::size() const {
  forbid_in_compile("a replay buffer's size() would be frozen");
  return std::min(added_, rows_.size(0));
}

void ReplayBuffer::add(std::span<const float> obs, std::span<const float> action, float reward,
                       std::span<const float> next_obs, bool terminated) {
  add({0, obs, action, reward, next_obs, terminated ? 1.0F : 0.0F});
}

void ReplayBuffer::add(const Transition& transition) {
  const auto& [env, obs, action, reward, next_obs, terminated, columns] = transition;
  if (std::ssize(obs) != obs_size_ || std::ssize(action) != widths_[1] || next_obs.size() != obs.size()) {
    refuse(
        "ReplayBuffer::add: observation, action and next observation must have sizes {0}, {1} and {0}, not "
        "{2}, {3} and {4}",
        obs_size_, widths_[1], obs.size(), action.size(), next_obs.size());
  }
  if (std::ssize(columns) != widths_[5])
    refuse("ReplayBuffer::add: the columns must have {} values, not {}", widths_[5], columns.size());
  frames_->pack(obs, row_.data());
  float* next = std::ranges::copy(action, &row_[widths_[0]]).out;
  *next++ = reward;
  frames_->pack(next_obs, next);
  next += widths_[3];
  *next++ = terminated;
  std::ranges::copy(columns, next);
  rows_.copy_from(row_, added_ % capacity() * std::ssize(row_));
  set_added(added_ + 1);
  if (frames_->has_frames() && added_ > capacity()) {
    const auto* all = static_cast<const float*>(tachy::detail::address_of(rows_));
    frames_->release_before(all + added_ % capacity() * std::ssize(row_));
  }
}

Transitions ReplayBuffer::sample(int64_t batch_size, const Rng& rng) const {
  if (added_ == 0) refuse("ReplayBuffer::sample: the buffer is empty");
  return at(rng.integers({batch_size}, size_));
}

Transitions ReplayBuffer::at(const Tensor& index) const {
  const Tensor rows = rows_.device() == index.device() ? take(rows_, index) : take_from_host(rows_, index);
  const std::vector<Tensor> parts = split(detach(rows), widths_, 1);
  return {frames_->unpack(parts[0]),
          parts[1],
          squeeze(parts[2], 1),
          frames_->unpack(parts[3]),
          squeeze(parts[4], 1),
          {},
          split_columns(parts[5], columns_)};
}

NamedTensors ReplayBuffer::state_after(int64_t added) const {
  return {{"rows", slice(rows_, 0, 0, added)}, {"added", experiment::detail::integer_tensor(added)}};
}

NamedTensors ReplayBuffer::state() const {
  NamedTensors state = state_after(added_);
  state.merge(with_prefix("frames.", frames_->state()));
  return state;
}

void ReplayBuffer::check_state(const NamedTensors& state) const {
  check_assignable(state_after(experiment::detail::count_in(state, "added")), without_frames(state));
  frames_->check_state(under_prefix("frames.", state));
}

void ReplayBuffer::load_state(const NamedTensors& state) {
  ReplayBuffer::check_state(state);
  const int64_t added = experiment::detail::count_in(state, "added");
  assign_all(state_after(added), without_frames(state));
  frames_->load_state(under_prefix("frames.", state));
  set_added(added);
}

void ReplayBuffer::set_added(int64_t added) {
  added_ = added;
  const int64_t filled = size();
  size_.copy_from(std::span(&filled, 1));
}

}  // namespace tachy::rl
