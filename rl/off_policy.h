#pragma once

#include <tachy/rl/agent.h>
#include <tachy/rl/replay_buffer.h>

namespace tachy::rl {

namespace detail {
class NStepQueue;
}

// Rows for the options of every algorithm with a replay buffer. It must also have buffer_size,
// learning_starts, batch_size, train_freq and gradient_steps.
// clang-format off
#define TACHY_OFF_POLICY_OPTIONS(X) \
  X(int64_t, n_steps, 1, from(1, 1000), "Rewards in each target (n-step returns)") \
  TACHY_AGENT_OPTIONS(X)
// clang-format on

/// The loop that algorithms with a replay buffer share: act, store, and when it is time, update on samples.
/// An algorithm gives explore() and update() as plain tensor code, and this compiles them. Both see
/// normalised observations and rewards. Continuous actions in both, and in the buffer, run from -1 to 1.
class OffPolicyAgent : public Agent {
 public:
  enum class Actions : uint8_t { continuous, discrete };

  ~OffPolicyAgent() override;

  /// One step of each environment, and the updates that are due.
  void step() override;
  int64_t updates() const override;
  NamedTensors state() const override;
  void load_state(const NamedTensors& state) override;
  /// It holds observations and rewards as the environment gave them.
  const ReplayBuffer& buffer() const { return buffer_; }
  /// For weights that are already trained: the steps before learning_starts take the policy's actions, and
  /// not random ones. It is part of state().
  void skip_random_actions() { acts_at_random_ = false; }

  /// One update on a batch. It returns a vector of the figures that were named to the constructor. step()
  /// records it once and replays that, so it must not branch on C++ values that change; every() is the way to
  /// do so. Calls of your own do not count in updates(), and so do not move every() on.
  virtual Tensor update(const Transitions& batch) = 0;

 protected:
  /// `options` has the rows of TACHY_OFF_POLICY_OPTIONS. They are checked, and checkpoints carry them.
  template <class Options>
  OffPolicyAgent(std::string_view algorithm, EnvSource env, const Options& o,
                 const std::vector<std::string>& figures, uint64_t seed, Device device,
                 Actions actions = Actions::continuous)
      : OffPolicyAgent(algorithm, std::move(env), Setup::of(experiment::checked(o), o.batch_size),
                       {o.buffer_size, o.learning_starts, o.batch_size, o.train_freq, o.gradient_steps,
                        o.n_steps, critics_of(o, actions)},
                       figures, seed, device, actions) {
    record_options(o);
  }

  /// The actions to try: for one observation, or with several environments for a row from each.
  virtual Tensor explore(const Tensor& obs) = 0;
  /// Runs after each step, before its updates, and is not compiled.
  virtual void after_step() {}

  /// For update(): true in every `period`th one, as for a delayed actor.
  bool every(int64_t period);
  /// For after_step(): whether this step has reached a multiple of `interval`.
  bool has_reached(int64_t interval) const;
  /// For explore(): 1 for each row that is the first of its episode, and else 0. It broadcasts against
  /// actions.
  const Tensor& episode_starts() const { return starts_; }
  /// The shape of what explore() returns.
  Shape actions_shape() const;
  /// So many critics of actions, and targets that start with their weights.
  std::pair<Critics, Critics> new_critics(const NetworkMaker& own, const NetworkSpec& spec,
                                          int64_t count) const;

 private:
  /// As the options of the same names.
  struct Loop {
    int64_t buffer_size;
    int64_t learning_starts;
    int64_t batch_size;
    int64_t train_freq;
    int64_t gradient_steps;
    int64_t n_steps;
    int64_t n_critics;
  };

  template <class Options>
  static int64_t critics_of(const Options& o, Actions actions) {
    if constexpr (requires { o.n_critics; }) return o.n_critics;
    return actions == Actions::continuous ? 1 : 0;
  }

  OffPolicyAgent(std::string_view algorithm, EnvSource env, const Setup& setup, const Loop& loop,
                 const std::vector<std::string>& figures, uint64_t seed, Device device, Actions actions);

  NamedTensors own_state() const;
  /// The actions as they are stored, then as the environment takes them.
  Tensor in_both_units(const Tensor& action) const;
  Transitions sample() const;
  bool is_due(int64_t period) const { return (updates_ + 1) % period == 0; }

  Loop loop_;
  std::optional<ActionScale> scale_;
  ReplayBuffer buffer_;
  std::unique_ptr<detail::NStepQueue> pending_;
  Rng warm_up_rng_;
  bool acts_at_random_ = true;
  Tensor obs_;
  /// On the CPU, so that a GPU is sent it only if it is used.
  Tensor starts_;
  Compiled<Tensor()> random_action_;
  Compiled<Tensor()> chosen_action_;
  Compiled<Tensor()> update_;
  std::vector<float> action_;
  /// By period.
  std::map<int64_t, Switch> due_;
};

}  // namespace tachy::rl
