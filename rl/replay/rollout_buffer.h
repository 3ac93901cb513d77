#pragma once

#include <tachy/rl/replay/frame_store.h>

namespace tachy::rl::detail {

/// The `terminated` of a step in which the environment was waiting, which is not a transition.
inline constexpr float kIdle = 2;

/// The steps of an unfinished rollout, as rows of floats in the order [time, environment].
class RolloutBuffer {
 public:
  /// The offset of each field in a row. Both observations are packed by frames().
  struct Offsets {
    int64_t obs, action, log_prob, next_obs, reward, terminated, ends, value, columns, width;
  };

  /// If the actor's pass through an image `gives_values` nearly for free, each row keeps its value.
  RolloutBuffer(const Space& observations, int64_t input_size, int64_t action_size, int64_t columns_size,
                int64_t n_steps, int64_t n_envs, bool gives_values);

  const Offsets& offsets() const { return offsets_; }
  /// The floats of a row's value: 1 if it is kept, and else 0.
  int64_t value_size() const { return offsets_.columns - offsets_.value; }
  FrameStore& frames() { return frames_; }
  int64_t size() const { return filled_; }
  bool is_full() const { return filled_ * offsets_.width == std::ssize(rows_); }
  float* row(int64_t index) { return &rows_[index * offsets_.width]; }
  /// Counts the next row as filled, and returns it.
  float* append() { return row(filled_++); }
  /// Marks an environment's latest step, if there is one, as the end of its episode.
  void end_episode(int64_t env);
  /// A copy of the filled rows' floats from `first` to `end`.
  Tensor fields(int64_t first, int64_t end) const;
  /// Empties it. The rows stay readable until the next is appended.
  void clear();

  NamedTensors state() const;
  void check_state(const NamedTensors& state) const;
  void load_state(const NamedTensors& state);

 private:
  int64_t n_envs_;
  FrameStore frames_;
  Offsets offsets_;
  std::vector<float> rows_;
  int64_t filled_ = 0;
};

}  // namespace tachy::rl::detail
