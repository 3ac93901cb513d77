#pragma once

#include <tachy/rl/replay.h>

namespace tachy::rl::detail {

/// Builds n-step transitions: each waits for `n_steps` rewards or its episode's end, and then joins the
/// buffer.
class NStepQueue {
 public:
  NStepQueue(Replay& buffer, const ReplaySpec& spec, double gamma);

  /// A step's columns are those of the transition that it begins.
  void add(const Transition& step, bool ends_episode);
  /// Stores an environment's waiting transitions, as if its episode were truncated here, and ends that.
  void flush(int64_t env);

  /// A copy of the waiting transitions; empty if n_steps is 1.
  Tensor state() const { return Tensor::from(slots_); }
  void load_state(const Tensor& state) { state.copy_to(slots_); }

 private:
  std::span<float> slot(int64_t env, int64_t index) {
    return std::span(slots_).subspan((env * n_steps_ + index) * width_, width_);
  }
  void store(int64_t env, std::span<float> waiting, bool terminated);

  Replay& buffer_;
  int64_t n_steps_;
  size_t obs_size_;
  size_t action_size_;
  size_t columns_size_;
  double gamma_;
  /// A slot has the count of its rewards (0 if it is free), their sum, obs, action, columns and the latest
  /// next_obs.
  size_t width_;
  std::vector<float> slots_;
};

}  // namespace tachy::rl::detail
