#include <algorithm>
#include <numeric>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/replay/frame_store.h>
#include <tachy/rl/replay/row_ring.h>
#include <tachy/rl/replay_buffer.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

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
  rows_ =
      std::make_unique<detail::RowRing>(spec.capacity, width, frames_->has_frames() ? Device() : spec.device);
  row_.resize(width);
}

ReplayBuffer::ReplayBuffer(int64_t capacity, int64_t obs_size, int64_t action_size, Device device)
    : ReplayBuffer(flat_spec(capacity, obs_size, action_size, device)) {}

ReplayBuffer::ReplayBuffer(ReplayBuffer&&) noexcept = default;
ReplayBuffer& ReplayBuffer::operator=(ReplayBuffer&&) noexcept = default;
ReplayBuffer::~ReplayBuffer() = default;

int64_t ReplayBuffer::size() const {
  forbid_in_compile("a replay buffer's size() would be frozen");
  return std::min(added_, capacity());
}

int64_t ReplayBuffer::capacity() const { return rows_->capacity(); }

Device ReplayBuffer::device() const { return rows_->device(); }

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
  rows_->write(added_, row_);
  set_added(added_ + 1);
  if (frames_->has_frames() && added_ > capacity()) frames_->release_before(rows_->at(added_ % capacity()));
}

Transitions ReplayBuffer::sample(int64_t batch_size, const Rng& rng) const {
  if (added_ == 0) refuse("ReplayBuffer::sample: the buffer is empty");
  return at(rng.integers({batch_size}, size_));
}

Transitions ReplayBuffer::at(const Tensor& index) const {
  const std::vector<Tensor> parts = split(detach(rows_->take(index)), widths_, 1);
  return {frames_->unpack(parts[0]),
          parts[1],
          squeeze(parts[2], 1),
          frames_->unpack(parts[3]),
          squeeze(parts[4], 1),
          {},
          split_columns(parts[5], columns_)};
}

NamedTensors ReplayBuffer::state() const {
  NamedTensors state = rows_->log(added_).named("rows");
  state["added"] = experiment::detail::integer_tensor(added_);
  state.merge(with_prefix("frames.", frames_->state()));
  return state;
}

void ReplayBuffer::check_state(const NamedTensors& state) const {
  rows_->check({state, "rows"}, experiment::detail::count_in(state, "added"));
  frames_->check_state(under_prefix("frames.", state));
}

void ReplayBuffer::load_state(const NamedTensors& state) {
  ReplayBuffer::check_state(state);
  rows_->load({state, "rows"});
  frames_->load_state(under_prefix("frames.", state));
  set_added(experiment::detail::count_in(state, "added"));
}

void ReplayBuffer::set_added(int64_t added) {
  added_ = added;
  const int64_t filled = size();
  size_.copy_from(std::span(&filled, 1));
}

}  // namespace tachy::rl
