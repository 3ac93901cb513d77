#pragma once

#include <tachy/rl/vector_env.h>

namespace tachy::rl::detail {

/// An Env as a batch of one.
class SingleEnv final : public VectorEnv {
 public:
  /// `env` must outlive it.
  explicit SingleEnv(Env& env) : env_(env) {}
  /// `env` must not be null.
  explicit SingleEnv(std::unique_ptr<Env> env) : env_(*env), owned_(std::move(env)) {}

  /// The Env behind `batch`, or null if it is another kind of VectorEnv.
  static Env* inside(const VectorEnv& batch) {
    const auto* single = dynamic_cast<const SingleEnv*>(&batch);
    return single == nullptr ? nullptr : &single->env_;
  }

  int64_t size() const override { return 1; }
  Space observation_space() const override { return env_.observation_space(); }
  Space action_space() const override { return env_.action_space(); }
  bool compute_reward(std::span<const float> achieved, std::span<const float> desired,
                      std::span<float> rewards) const override {
    return env_.compute_reward(achieved, desired, rewards);
  }
  bool compute_terminated(std::span<const float> achieved, std::span<const float> desired,
                          std::span<float> terminated) const override {
    return env_.compute_terminated(achieved, desired, terminated);
  }

  void reset(std::span<const uint8_t> /*which*/, std::span<const uint64_t> seeds,
             const EnvArrays& arrays) override {
    env_.reset(seeds[0], arrays.observations);
  }

  void step(std::span<const float> actions, const EnvArrays& arrays) override {
    const Outcome outcome = env_.step(actions, arrays.observations);
    arrays.rewards[0] = outcome.reward;
    arrays.terminated[0] = outcome.terminated ? 1 : 0;
    arrays.truncated[0] = outcome.truncated ? 1 : 0;
  }

  bool info(int64_t /*env*/, std::string_view name, std::span<float> values) const override {
    return env_.info(name, values);
  }
  bool action_masks(int64_t /*env*/, std::span<float> mask) const override { return env_.action_masks(mask); }
  std::string save_state(int64_t /*env*/) const override { return env_.save_state(); }
  bool load_state(int64_t /*env*/, const std::string& state) override { return env_.load_state(state); }

 private:
  Env& env_;
  std::unique_ptr<Env> owned_;
};

}  // namespace tachy::rl::detail
