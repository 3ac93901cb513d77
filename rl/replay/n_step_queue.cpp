#include <algorithm>
#include <cmath>
#include <utility>

#include <tachy/rl/replay/n_step_queue.h>

namespace tachy::rl::detail {
namespace {

enum Field : uint8_t { kCount, kReward, kObs };

}  // namespace

NStepQueue::NStepQueue(Replay& buffer, const ReplaySpec& spec, double gamma)
    : buffer_(buffer),
      n_steps_(spec.n_steps),
      obs_size_(spec.obs_size()),
      action_size_(spec.action_size),
      columns_size_(size_of(spec.columns)),
      gamma_(gamma),
      width_(kObs + 2 * obs_size_ + action_size_ + columns_size_) {
  if (n_steps_ == 1) return;
  require_memory(static_cast<double>(spec.n_envs * n_steps_) * static_cast<double>(width_ * sizeof(float)),
                 "this n_steps");
  slots_.resize(spec.n_envs * n_steps_ * width_);
}

void NStepQueue::add(const Transition& step, bool ends_episode) {
  if (n_steps_ == 1) return buffer_.add(step);
  bool is_placed = false;
  for (int64_t i = 0; i < n_steps_; ++i) {
    const std::span<float> waiting = slot(step.env, i);
    if (waiting[kCount] == 0) {
      if (std::exchange(is_placed, true)) continue;
      auto next = waiting.begin() + kObs;
      for (const std::span part : {step.obs, step.action, step.columns})
        next = std::ranges::copy(part, next).out;
    }
    waiting[kReward] += static_cast<float>(std::pow(gamma_, waiting[kCount]++) * step.reward);
    std::ranges::copy(step.next_obs, waiting.last(obs_size_).begin());
    if (waiting[kCount] >= static_cast<float>(n_steps_) || ends_episode)
      store(step.env, waiting, step.terminated != 0);
  }
}

void NStepQueue::flush(int64_t env) {
  for (int64_t i = 0; n_steps_ > 1 && i < n_steps_; ++i) {
    if (slot(env, i)[kCount] > 0) store(env, slot(env, i), false);
  }
  buffer_.end_episode(env);
}

void NStepQueue::store(int64_t env, std::span<float> waiting, bool terminated) {
  const auto weight = static_cast<float>(terminated ? 0 : std::pow(gamma_, waiting[kCount] - 1));
  buffer_.add({env, waiting.subspan(kObs, obs_size_), waiting.subspan(kObs + obs_size_, action_size_),
               waiting[kReward], waiting.last(obs_size_), 1 - weight,
               waiting.subspan(kObs + obs_size_ + action_size_, columns_size_)});
  std::ranges::fill(waiting, 0);
}

}  // namespace tachy::rl::detail
