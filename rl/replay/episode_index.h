#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include <tachy/core/tensor.h>

namespace tachy::rl::detail {

/// Which transitions of a ring are of one episode, when several environments take turns to fill it.
/// Transitions are numbered as they are added, and an episode has the number of its first.
class EpisodeIndex {
 public:
  EpisodeIndex(int64_t capacity, int64_t n_envs) : capacity_(capacity), open_(n_envs, kNone) {}

  /// Throws unless `env` is one of the environments.
  void check_env(int64_t env) const;
  void add(int64_t env);
  void end_episode(int64_t env);

  /// The number of the transition that is now in `row`.
  int64_t number_in(int64_t row) const { return row + (added_ - 1 - row) / capacity_ * capacity_; }
  /// The numbers of that row's episode that are still in the ring, in order.
  std::span<const int64_t> episode_of(int64_t row) const { return kept(numbers_.at(episode_of_row_[row])); }

  /// "of_rows", an AppendLog of each transition's episode, and "open".
  NamedTensors state() const;
  /// `added` is the count of all transitions when `state` was saved.
  void check_state(const NamedTensors& state, int64_t added) const;
  void load_state(const NamedTensors& state, int64_t added);

 private:
  static constexpr int64_t kNone = -1;

  std::span<const int64_t> kept(std::span<const int64_t> numbers) const;

  int64_t capacity_;
  int64_t added_ = 0;
  /// Each environment's episode in progress.
  std::vector<int64_t> open_;
  std::vector<int64_t> episode_of_row_;
  /// By episode. Less than half of each list has been overwritten.
  std::unordered_map<int64_t, std::vector<int64_t>> numbers_;
};

}  // namespace tachy::rl::detail
