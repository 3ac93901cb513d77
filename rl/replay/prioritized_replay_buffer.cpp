#include <algorithm>
#include <cmath>
#include <numeric>

#include <tachy/core/autodiff.h>
#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/prioritized_replay_buffer.h>
#include <tachy/rl/replay/sum_tree.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

/// The place of this rank's `count` rows in the batch of all ranks.
tachy::detail::Rows place_in_batch(int64_t count) {
  const tachy::detail::Rows shard = tachy::detail::current_shard();
  return shard.count == count && count > 0 ? shard : tachy::detail::Rows{count, 0, count};
}

bool is_priority(float value) { return std::isfinite(value) && value > 0; }

}  // namespace

/// A compiled update cannot change the tree. It leaves its priorities in tensors, and they are collected
/// before the tree is next changed or saved.
struct PrioritizedReplayBuffer::Priorities {
  void collect() {
    if (!is_awaited) return;
    given.copy_to(values);
    if (values[0] < 0) return;
    is_awaited = false;
    given_rows.copy_to(rows);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!is_priority(values[i])) values[i] = static_cast<float>(tree[rows[i]]);
      greatest = std::max(greatest, values[i]);
    }
    tree.set(rows, values);
  }

  detail::SumTree tree;
  float greatest = 1;
  bool is_awaited = false;
  /// The first is negative until set_priorities() has run.
  Tensor given;
  Tensor given_rows;
  std::vector<float> values;
  std::vector<int64_t> rows;
};

PrioritizedReplayBuffer::PrioritizedReplayBuffer(const ReplaySpec& spec, const PrioritizedOptions& options)
    : ReplayBuffer(spec),
      options_(experiment::checked(options)),
      device_(spec.device),
      beta_(full({}, options.prioritized_replay_beta0)),
      priorities_(std::make_unique<Priorities>()) {}

PrioritizedReplayBuffer::~PrioritizedReplayBuffer() = default;

void PrioritizedReplayBuffer::add(const Transition& transition) {
  priorities_->collect();
  const int64_t row = added() % capacity();
  ReplayBuffer::add(transition);
  priorities_->tree.set(std::span(&row, 1), std::span(&priorities_->greatest, 1));
}

void PrioritizedReplayBuffer::prepare(int64_t batch_size, double progress) {
  if (batch_size < 1 || !(progress >= 0 && progress <= 1))
    refuse("prepare: the batch size must be at least 1 and the progress from 0 to 1, not {} and {}",
           batch_size, progress);
  Priorities& own = *priorities_;
  own.collect();
  if (std::ssize(own.rows) != batch_size) {
    sampled_ = zeros({batch_size}, DType::int64, device_);
    own.given_rows = zeros({batch_size}, DType::int64, device_);
    own.given = zeros({batch_size}, DType::float32, device_);
    own.rows.resize(batch_size);
    own.values.resize(batch_size);
  }
  const float not_given = -1;
  own.given.copy_from(std::span(&not_given, 1), 0);
  own.is_awaited = true;
  const auto beta = static_cast<float>(std::lerp(options_.prioritized_replay_beta0, 1.0, progress));
  beta_.copy_from(std::span(&beta, 1));
}

// Every rank draws the whole batch, so that all keep the same tree.
Transitions PrioritizedReplayBuffer::sample(int64_t batch_size, const Rng& rng) const {
  if (added() == 0) refuse("PrioritizedReplayBuffer::sample: the buffer is empty");
  const tachy::detail::Rows place = place_in_batch(batch_size);
  const auto draw = [tree = &priorities_->tree](std::span<const HostArray> in, std::span<HostArray> out) {
    const std::span<const double> uniform = in[0].values<double>();
    const std::span<int64_t> rows = out[0].values<int64_t>();
    const std::span<float> priorities = out[1].values<float>();
    const std::span<double> targets = out[2].values<double>();
    const double part = tree->total() / static_cast<double>(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) targets[i] = (static_cast<double>(i) + uniform[i]) * part;
    tree->find(targets, rows);
    for (size_t i = 0; i < rows.size(); ++i) priorities[i] = static_cast<float>((*tree)[rows[i]]);
  };
  const Shape whole(place.total);
  const std::vector<Tensor> drawn =
      host_kernel("draw_by_priority", {rng.replicated().uniform(whole, DType::float64)},
                  {{whole, DType::int64}, {whole, DType::float32}, {whole, DType::float64}}, draw);
  if (sampled_.defined() && sampled_.shape() == whole) sampled_.assign(drawn[0]);
  const auto own = [&](const Tensor& all) { return slice(all, 0, place.first, place.first + place.count); };
  Transitions batch = at(own(drawn[0]));
  batch.weight = detach(pow(min(drawn[1]) / own(drawn[1]), beta_));
  return batch;
}

void PrioritizedReplayBuffer::set_priorities(const Tensor& errors) {
  const tachy::detail::Rows place = place_in_batch(errors.numel());
  if (!sampled_.defined() || errors.shape().rank() != 1 || place.total != sampled_.numel()) {
    refuse("set_priorities: errors of shape {} are not a vector for the batch that prepare() announced",
           to_string(errors.shape()));
  }
  Tensor given = pow(abs(detach(errors)).to(DType::float32) + options_.prioritized_replay_eps,
                     options_.prioritized_replay_alpha);
  if (place.count < place.total) {
    const auto others = [&](int64_t count) { return zeros({count}, DType::float32, device_); };
    given = sum_over_ranks(
        concatenate({others(place.first), given, others(place.total - place.first - place.count)}));
  }
  priorities_->given.assign(given);
  priorities_->given_rows.assign(sampled_);
}

NamedTensors PrioritizedReplayBuffer::state() const {
  priorities_->collect();
  std::vector<float> values(size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(priorities_->tree[i]);
  NamedTensors state = ReplayBuffer::state();
  state["priorities"] = Tensor::from(values);
  state["greatest_priority"] = Tensor::from(std::span<const float>(&priorities_->greatest, 1), Shape());
  return state;
}

void PrioritizedReplayBuffer::check_state(const NamedTensors& state) const {
  using experiment::detail::tensor_in;
  ReplayBuffer::check_state(state);
  const int64_t filled = std::min(experiment::detail::count_in(state, "added"), capacity());
  const std::vector<float> values = tensor_in(state, "priorities").to_vector<float>();
  if (std::ssize(values) != filled || !std::ranges::all_of(values, is_priority) ||
      !is_priority(tensor_in(state, "greatest_priority").item<float>())) {
    refuse("the priorities must be {} positive numbers, and their greatest", filled);
  }
}

void PrioritizedReplayBuffer::load_state(const NamedTensors& state) {
  PrioritizedReplayBuffer::check_state(state);
  ReplayBuffer::load_state(state);
  std::vector<int64_t> rows(size());
  std::iota(rows.begin(), rows.end(), 0);
  priorities_->tree = {};
  priorities_->tree.set(rows, state.at("priorities").to_vector<float>());
  priorities_->greatest = state.at("greatest_priority").item<float>();
  priorities_->is_awaited = false;
}

}  // namespace tachy::rl
