#include <algorithm>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/append_log.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/replay/episode_index.h>

namespace tachy::rl::detail {

using tachy::detail::refuse;

namespace {

Tensor whole_log(const experiment::AppendLog& log) {
  Tensor rows = zeros(log.shape(), log.dtype());
  log.copy_to(rows, log.first());
  return rows;
}

}  // namespace

void EpisodeIndex::check_env(int64_t env) const {
  if (env < 0 || env >= std::ssize(open_))
    refuse("the replay buffer has {} environments, and none is number {}", open_.size(), env);
}

std::span<const int64_t> EpisodeIndex::kept(std::span<const int64_t> numbers) const {
  if (numbers.front() >= added_ - capacity_) return numbers;
  return {std::ranges::lower_bound(numbers, added_ - capacity_), numbers.end()};
}

void EpisodeIndex::add(int64_t env) {
  const int64_t number = added_++;
  if (open_[env] == kNone) open_[env] = number;
  numbers_[open_[env]].push_back(number);
  if (number < capacity_) return episode_of_row_.push_back(open_[env]);

  const int64_t overwritten = std::exchange(episode_of_row_[number % capacity_], open_[env]);
  std::vector<int64_t>& numbers = numbers_.at(overwritten);
  const int64_t left = std::ssize(kept(numbers));
  if (left == 0) {
    numbers_.erase(overwritten);
  } else if (2 * left <= std::ssize(numbers)) {
    numbers.erase(numbers.begin(), numbers.end() - left);
  }
}

void EpisodeIndex::end_episode(int64_t env) {
  check_env(env);
  open_[env] = kNone;
}

NamedTensors EpisodeIndex::state() const {
  const int64_t first = added_ - std::ssize(episode_of_row_);
  std::vector<int64_t> episodes(episode_of_row_.size());
  std::ranges::rotate_copy(episode_of_row_, episode_of_row_.begin() + first % capacity_, episodes.begin());
  NamedTensors state = experiment::AppendLog(first, {Tensor::from(episodes)}).named("of_rows");
  state["open"] = Tensor::from(open_);
  return state;
}

void EpisodeIndex::check_state(const NamedTensors& state, int64_t added) const {
  const auto check = [&](const std::string& name, const Tensor& episodes, int64_t count, int64_t least) {
    const auto is_episode = [&](int64_t episode) { return episode >= least && episode < added; };
    if (episodes.numel() != count || episodes.dtype() != DType::int64 ||
        !std::ranges::all_of(episodes.to_vector<int64_t>(), is_episode)) {
      refuse("the episodes '{}' must be {} integers from {} to {}", name, count, least, added - 1);
    }
  };
  const experiment::AppendLog log(state, "of_rows");
  if (log.end() != added) refuse("the episodes 'of_rows' end at row {}, not {}", log.end(), added);
  check("of_rows", whole_log(log), std::min(added, capacity_), 0);
  check("open", experiment::detail::tensor_in(state, "open"), std::ssize(open_), kNone);
}

void EpisodeIndex::load_state(const NamedTensors& state, int64_t added) {
  const std::vector<int64_t> episodes = whole_log({state, "of_rows"}).to_vector<int64_t>();
  added_ = added;
  open_ = state.at("open").to_vector<int64_t>();
  episode_of_row_.resize(episodes.size());
  numbers_.clear();
  for (int64_t number = added - std::ssize(episodes); const int64_t episode : episodes) {
    episode_of_row_[number % capacity_] = episode;
    numbers_[episode].push_back(number++);
  }
}

}  // namespace tachy::rl::detail
