// How a full rollout becomes batches: without idle steps, as sequences, and shuffled.

#include <algorithm>
#include <numeric>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/replay/rollout_buffer.h>
#include <tachy/rl/rollout_agent.h>

namespace tachy::rl {

using detail::kIdle;
using tachy::detail::refuse;

namespace {

/// The rows of `rollout` at `index`, whose shape replaces the first axis.
Rollout take_rows(const Rollout& rollout, const Tensor& index) {
  std::vector<Tensor> parts = rollout;
  for (Tensor& part : parts) part = detach(take(part, index));
  return {parts, rollout.column_names()};
}

}  // namespace

Rollout::Rollout(const std::vector<Tensor>& tensors, const std::vector<std::string>& names) {
  if (tensors.size() != 6 + names.size())
    refuse("a Rollout has {} tensors, not {}", 6 + names.size(), tensors.size());
  auto next = tensors.begin();
  for (Tensor* part : {&obs, &action, &log_prob, &value, &advantage, &returns}) *part = *next++;
  for (const std::string& name : names) columns[name] = *next++;
}

Rollout::operator std::vector<Tensor>() const {
  std::vector<Tensor> all{obs, action, log_prob, value, advantage, returns};
  for (const auto& [name, column] : columns) all.push_back(column);
  return all;
}

std::vector<std::string> Rollout::column_names() const {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const auto& [name, column] : columns) names.push_back(name);
  return names;
}

// Copies of evenly spaced real rows replace the idle rows, so the size stays and nothing is recompiled.
std::optional<Rollout> RolloutAgent::without_idle_steps(const Rollout& rollout) const {
  std::vector<int64_t> real;
  for (int64_t i = 0; i < rollout.size(); ++i) {
    if (rollout_->row(i)[rollout_->offsets().terminated] != kIdle) real.push_back(i);
  }
  const int64_t count = std::ssize(real);
  if (count == 0) return std::nullopt;
  if (count == rollout.size()) return rollout;
  const int64_t idle = rollout.size() - count;
  for (int64_t i = 0; i < idle; ++i) real.push_back(real[(2 * i + 1) * count / (2 * idle)]);
  return take_rows(rollout, Tensor::from(real).to(device()));
}

// Idle steps lie between episodes, so copies of other episodes, from their first steps on, can replace them.
// If no episode has begun in this rollout, they stay, with advantages of 0. If all are idle, there are no
// rows.
std::vector<int64_t> RolloutAgent::rows_for_sequences() const {
  const detail::RolloutBuffer::Offsets& at = rollout_->offsets();
  const auto is_idle = [&](int64_t i) { return rollout_->row(i)[at.terminated] == kIdle; };
  const auto follows_end = [&](int64_t i) {
    return i >= n_envs() && rollout_->row(i - n_envs())[at.ends] != 0;
  };
  std::vector<int64_t> rows(loop_.n_steps * n_envs());
  std::iota(rows.begin(), rows.end(), 0);
  if (std::ranges::all_of(rows, is_idle)) return {};
  std::vector<int64_t> episodes;
  for (int64_t env = 0; env < n_envs(); ++env) {
    bool has_begun = false;
    for (int64_t i = env; i < std::ssize(rows); i += n_envs()) {
      has_begun |= follows_end(i);
      if (has_begun && !is_idle(i)) episodes.push_back(i);
    }
  }
  size_t next = 0;
  for (int64_t env = 0; env < n_envs() && !episodes.empty(); ++env) {
    for (int64_t i = env; i < std::ssize(rows); i += n_envs()) {
      if (!is_idle(i)) continue;
      const bool is_first = i < n_envs() || !is_idle(i - n_envs());
      while (is_first && !follows_end(episodes[next])) next = (next + 1) % episodes.size();
      rows[i] = episodes[next];
      next = (next + 1) % episodes.size();
    }
  }
  return rows;
}

// If the length does not divide n_steps, an environment's last sequence overlaps the one before it.
std::optional<Rollout> RolloutAgent::as_sequences(const Rollout& rollout) const {
  const std::vector<int64_t> source = rows_for_sequences();
  if (source.empty()) return std::nullopt;
  const int64_t n_steps = loop_.n_steps;
  const int64_t length =
      loop_.sequence_length > 0 ? loop_.sequence_length : std::min(n_steps, loop_.batch_size);
  std::vector<int64_t> rows;
  for (int64_t env = 0; env < n_envs(); ++env) {
    for (int64_t first = 0; first < n_steps; first += length) {
      for (int64_t t = 0; t < length; ++t)
        rows.push_back(source[(std::min(first, n_steps - length) + t) * n_envs() + env]);
    }
  }
  return take_rows(rollout, Tensor::from(rows, {std::ssize(rows) / length, length}).to(device()));
}

std::vector<Rollout> RolloutAgent::minibatches(const Rollout& rollout, int64_t size) {
  if (size < 1) refuse("minibatches: the size must be at least 1, not {}", size);
  std::vector<int64_t> stream = shuffles_.to_vector<int64_t>();
  RandomStream random(split_seed(stream[0], stream[1]++));
  shuffles_.copy_from(stream);
  std::vector<int64_t> order(rollout.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = rollout.size() - 1; i > 0; --i) std::swap(order[i], order[random.integer(i + 1)]);

  const Tensor index = Tensor::from(order).to(device());
  const int64_t length = rollout.value.numel() / std::max<int64_t>(rollout.size(), 1);
  const int64_t rows = std::max<int64_t>(size / std::max<int64_t>(length, 1), 1);
  std::vector<int64_t> sizes(rollout.size() / rows, rows);
  const int64_t rest = rollout.size() % rows;
  if (rest * length == 1 && !sizes.empty()) ++sizes.back();
  if (rest * length > 1 || sizes.empty()) sizes.push_back(rest);
  std::vector<std::vector<Tensor>> batches(sizes.size());
  for (const Tensor& whole : std::vector<Tensor>(rollout)) {
    const std::vector<Tensor> pieces = split(detach(take(whole, index)), sizes, 0);
    for (size_t i = 0; i < pieces.size(); ++i) batches[i].push_back(detach(pieces[i]));
  }
  std::vector<Rollout> result;
  result.reserve(batches.size());
  for (const std::vector<Tensor>& batch : batches) result.emplace_back(batch, rollout.column_names());
  return result;
}

}  // namespace tachy::rl
