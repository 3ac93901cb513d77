#include <algorithm>
#include <cmath>
#include <utility>

#include <tachy/rl/replay/n_step_queue.h>

namespace tachy::rl::detail {
namespace {

enum Field : uint8_t { kCount, kReward, kObs };

}  // namespace

NStepQueue::NStepQueue(ReplayBuffer& buffer, int64_t n_envs, int64_t n_steps, int64_t obs_size,
                       int64_t action_size, double gamma)
    : buffer_(buffer),
      n_steps_(n_steps),
      obs_size_(obs_size),
      action_size_(action_size),
      gamma_(gamma),
      width_(kObs + 2 * obs_size + action_size) {
  if (n_steps == 1) return;
  require_memory(static_cast<double>(n_envs * n_steps) * static_cast<double>(width_ * sizeof(float)),
                 "this n_steps");
  slots_.resize(n_envs * n_steps * width_);
}

void NStepQueue::add(int64_t env, std::span<const float> obs, std::span<const float> action,
                     std::span<const float> next_obs, const Outcome& outcome) {
  if (n_steps_ == 1)
    return buffer_.add(obs, action, static_cast<float>(outcome.reward), next_obs, outcome.terminated);
  bool is_placed = false;
  for (int64_t i = 0; i < n_steps_; ++i) {
    const std::span<float> waiting = slot(env, i);
    if (waiting[kCount] == 0) {
      if (std::exchange(is_placed, true)) continue;
      std::ranges::copy(action, std::ranges::copy(obs, waiting.begin() + kObs).out);
    }
    waiting[kReward] += static_cast<float>(std::pow(gamma_, waiting[kCount]++) * outcome.reward);
    std::ranges::copy(next_obs, waiting.last(obs_size_).begin());
    if (waiting[kCount] >= static_cast<float>(n_steps_) || outcome.terminated || outcome.truncated)
      store(waiting, outcome.terminated);
  }
}

void NStepQueue::flush(int64_t env) {
  for (int64_t i = 0; n_steps_ > 1 && i < n_steps_; ++i) {
    if (slot(env, i)[kCount] > 0) store(slot(env, i), false);
  }
}

void NStepQueue::store(std::span<float> waiting, bool terminated) {
  const double weight = terminated ? 0 : std::pow(gamma_, waiting[kCount] - 1);
  buffer_.add_weighted(waiting.subspan(kObs, obs_size_), waiting.subspan(kObs + obs_size_, action_size_),
                       waiting[kReward], waiting.last(obs_size_), static_cast<float>(weight));
  std::ranges::fill(waiting, 0);
}

}  // namespace tachy::rl::detail
