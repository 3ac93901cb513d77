#include <tachy/core/safetensors.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/replay/rollout_buffer.h>

namespace tachy::rl::detail {
namespace {

RolloutBuffer::Offsets offsets_for(int64_t obs_size, int64_t action_size, bool has_value,
                                   int64_t columns_size) {
  const int64_t log_prob = obs_size + action_size;
  const int64_t reward = log_prob + 1 + obs_size;
  const int64_t columns = reward + (has_value ? 4 : 3);
  return {0,          obs_size,   log_prob,   log_prob + 1, reward,
          reward + 1, reward + 2, reward + 3, columns,      columns + columns_size};
}

}  // namespace

RolloutBuffer::RolloutBuffer(const Space& observations, int64_t input_size, int64_t action_size,
                             int64_t columns_size, int64_t n_steps, int64_t n_envs, bool gives_values)
    : n_envs_(n_envs),
      frames_(observations, input_size, 4 * n_envs),
      offsets_(offsets_for(frames_.packed_size(), action_size, gives_values && frames_.has_frames(),
                           columns_size)) {
  require_memory(sizeof(float) * static_cast<double>(n_steps * n_envs) * static_cast<double>(offsets_.width),
                 "rollouts of this n_steps");
  rows_.resize(n_steps * n_envs * offsets_.width);
}

void RolloutBuffer::end_episode(int64_t env) {
  if (filled_ > 0) row(filled_ - n_envs_ + env)[offsets_.ends] = 1;
}

Tensor RolloutBuffer::fields(int64_t first, int64_t end) const {
  const int64_t size = end - first;
  std::vector<float> values(filled_ * size);
  for (int64_t i = 0; i < filled_; ++i) {
    for (int64_t k = 0; k < size; ++k) values[i * size + k] = rows_[i * offsets_.width + first + k];
  }
  return Tensor::from(values, {filled_, size});
}

void RolloutBuffer::clear() {
  filled_ = 0;
  frames_.clear();
}

NamedTensors RolloutBuffer::state() const {
  NamedTensors state = with_prefix("frames.", frames_.state());
  state["rows"] = fields(0, offsets_.width);
  return state;
}

void RolloutBuffer::check_state(const NamedTensors& state) const {
  const Shape& shape = experiment::detail::tensor_in(state, "rows").shape();
  if (shape.rank() != 2 || shape[1] != offsets_.width || shape[0] % n_envs_ != 0 ||
      shape.numel() >= std::ssize(rows_))
    tachy::detail::refuse("its unfinished rollout of shape {} does not fit this n_steps and n_envs",
                          to_string(shape));
  frames_.check_state(under_prefix("frames.", state));
}

void RolloutBuffer::load_state(const NamedTensors& state) {
  const Tensor& rows = state.at("rows");
  rows.copy_to(std::span(rows_).first(rows.numel()));
  filled_ = rows.size(0);
  frames_.load_state(under_prefix("frames.", state));
}

}  // namespace tachy::rl::detail
