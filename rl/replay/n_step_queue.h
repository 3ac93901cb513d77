#pragma once

#include <tachy/rl/env.h>
#include <tachy/rl/replay_buffer.h>

namespace tachy::rl::detail {

/// Builds n-step transitions: each waits for `n_steps` rewards or its episode's end, and then joins the
/// buffer.
class NStepQueue {
 public:
  NStepQueue(ReplayBuffer& buffer, int64_t n_envs, int64_t n_steps, int64_t obs_size, int64_t action_size,
             double gamma);

  void add(int64_t env, std::span<const float> obs, std::span<const float> action,
           std::span<const float> next_obs, const Outcome& outcome);
  /// Stores an environment's waiting transitions, as if its episode were truncated here.
  void flush(int64_t env);

  /// A copy of the waiting transitions; empty if n_steps is 1.
  Tensor state() const { return Tensor::from(slots_); }
  void load_state(const Tensor& state) { state.copy_to(slots_); }

 private:
  std::span<float> slot(int64_t env, int64_t index) {
    return std::span(slots_).subspan((env * n_steps_ + index) * width_, width_);
  }
  void store(std::span<float> waiting, bool terminated);

  ReplayBuffer& buffer_;
  int64_t n_steps_;
  size_t obs_size_;
  size_t action_size_;
  double gamma_;
  /// A slot has the count of its rewards (0 if it is free), their sum, obs, action and the latest next_obs.
  size_t width_;
  std::vector<float> slots_;
};

}  // namespace tachy::rl::detail
