#pragma once

#include <tachy/rl/agent.h>
#include <tachy/rl/replay_buffer.h>
#include <tachy/rl/replay_options.h>

namespace tachy::rl {

namespace detail {
class NStepQueue;
}

// clang-format off
// The options that the built-in off-policy algorithms begin with, given the defaults in which they differ.
#define TACHY_REPLAY_OPTIONS(X, LEARNING_RATE, BATCH_SIZE, TAU, TRAIN_FREQ) \
  X(double, learning_rate, LEARNING_RATE, above(0), "Learning rate of Adam") \
  X(int64_t, buffer_size, 1'000'000, at_least(1), "Capacity of the replay buffer, in transitions") \
  X(int64_t, learning_starts, 100, at_least(0), "Steps of random actions before the first update") \
  X(int64_t, batch_size, BATCH_SIZE, at_least(1), "Transitions in each minibatch") \
  X(double, tau, TAU, above(0, 1), "Coefficient of the target networks' Polyak update; 1 copies the weights") \
  X(double, gamma, 0.99, from(0, 1), "Discount factor") \
  X(int64_t, train_freq, TRAIN_FREQ, at_least(1), "Steps of each environment between rounds of updates") \
  X(int64_t, gradient_steps, 1, at_least(-1), "Gradient steps in each round of updates; -1 for one per environment step")

// The options that every algorithm with a replay buffer has. It must also have buffer_size, learning_starts,
// batch_size, train_freq and gradient_steps.
#define TACHY_OFF_POLICY_OPTIONS(X) \
  X(int64_t, n_steps, 1, from(1, 1000), "Rewards summed in each TD target (n-step returns)") \
  X(std::string, replay, "uniform", any(), "How transitions are sampled: uniform, prioritized (by TD error) or her (with goals in hindsight)") \
  TACHY_PRIORITIZED_OPTIONS(X) \
  TACHY_HER_OPTIONS(X) \
  TACHY_AGENT_OPTIONS(X)
// clang-format on

/// The loop that algorithms with a replay buffer share: act, store, and update on sampled minibatches.
/// An algorithm writes explore() and update() as plain tensor code, and the loop compiles them. Both see
/// normalised observations and rewards. Continuous actions in both, and in the buffer, run from -1 to 1.
class OffPolicyAgent : public Agent {
 public:
  enum class Actions : uint8_t { continuous, discrete };

  ~OffPolicyAgent() override;

  /// One step of each environment, and the updates that are due.
  void step() override;
  /// Counts the rows of the replay buffer that those steps would fill.
  void require_memory_until(int64_t step) const override;
  /// The replay buffer. Its observations and rewards are not normalised.
  const Replay& buffer() const { return *buffer_; }
  /// For weights that are already trained: the steps before learning_starts take the policy's actions, and
  /// not random ones. Checkpoints record this.
  void skip_random_actions() { skips_random_actions_ = 1; }

  /// One update on a batch. It returns a vector of the metrics that were named to the constructor. step()
  /// records it once and replays that, so it must not branch on C++ values that change; every() is the way to
  /// do so. Calls of your own do not count in updates(), and so do not advance every().
  virtual Tensor update(const Transitions& batch) = 0;

 protected:
  /// `options` has the rows of TACHY_OFF_POLICY_OPTIONS, and may have the ReplayMaker `make_replay`. They are
  /// checked, and checkpoints carry them.
  template <class Options>
  OffPolicyAgent(std::string_view algorithm, EnvSource env, const Options& o,
                 const std::vector<std::string>& metric_names, uint64_t seed, Device device,
                 Actions actions = Actions::continuous)
      : OffPolicyAgent(algorithm, std::move(env), Setup::of(experiment::checked(o), o.batch_size),
                       loop_of(o, actions), metric_names, seed, device, actions) {
    record_options(o);
  }

  /// The actions to take in training. `obs` is one observation, or with several environments a row for each.
  virtual Tensor explore(const Tensor& obs) = 0;
  /// Runs after each step, before its updates, and is not compiled.
  virtual void after_step() {}

  /// For update(): the mean of a critic's `losses`, one for each row, under the batch's importance weights.
  /// It gives the buffer the rows' TD `errors` as their priorities. With prioritised replay, each update must
  /// call this or td_loss().
  Tensor weighted_loss(const Transitions& batch, const Tensor& losses, const Tensor& errors);
  /// weighted_loss() of the squared errors of an ensemble's Q-values, summed over the ensemble.
  Tensor td_loss(const Transitions& batch, const std::vector<Tensor>& values, const Tensor& target);
  /// For update(): true in every `period`th one, as for a delayed actor.
  bool every(int64_t period);
  /// For after_step(): whether steps() has just reached or passed a multiple of `interval`.
  bool has_reached(int64_t interval) const;
  /// For explore(): 1 for each row that is the first of its episode, and else 0. It broadcasts against
  /// actions.
  const Tensor& episode_starts() const { return starts_; }
  /// The shape of what explore() returns.
  Shape actions_shape() const;

 private:
  /// The options that this class reads.
  struct Loop {
    int64_t buffer_size;
    int64_t learning_starts;
    int64_t batch_size;
    int64_t train_freq;
    int64_t gradient_steps;
    int64_t n_steps;
    int64_t n_critics;
    std::string replay;
    PrioritizedOptions prioritized;
    HerOptions her;
    ReplayMaker make_replay = {};
  };

  template <class Options>
  static Loop loop_of(const Options& o, Actions actions) {
    Loop loop{o.buffer_size,
              o.learning_starts,
              o.batch_size,
              o.train_freq,
              o.gradient_steps,
              o.n_steps,
              actions == Actions::continuous ? 1 : 0,
              o.replay,
              {o.prioritized_replay_alpha, o.prioritized_replay_beta0, o.prioritized_replay_eps},
              {o.n_sampled_goal, o.goal_selection_strategy}};
    if constexpr (requires { o.n_critics; }) loop.n_critics = o.n_critics;
    if constexpr (requires { o.make_replay; }) loop.make_replay = o.make_replay;
    return loop;
  }

  OffPolicyAgent(std::string_view algorithm, EnvSource env, const Setup& setup, const Loop& loop,
                 const std::vector<std::string>& metric_names, uint64_t seed, Device device, Actions actions);

  void widen_experience() final;
  std::unique_ptr<Replay> new_buffer(const ReplaySpec& spec) const;
  Tensor random_actions() const;
  /// Stacks the actions as the buffer stores them (-1 to 1), and as the environment takes them.
  Tensor in_both_units(const Tensor& action) const;
  Transitions sample() const;
  Tensor update_on_sample();
  bool is_due(int64_t period) const { return (updates_ + 1) % period == 0; }

  Loop loop_;
  std::optional<ActionScale> scale_;
  std::unique_ptr<Replay> buffer_;
  std::unique_ptr<detail::NStepQueue> pending_;
  Rng warm_up_rng_;
  /// 0 or 1.
  int64_t skips_random_actions_ = 0;
  Tensor obs_;
  /// Episode-start flags. Kept on the CPU, and uploaded only if explore() reads them.
  Tensor starts_;
  Compiled<Tensor()> random_action_;
  Compiled<Tensor()> chosen_action_;
  Compiled<Tensor()> update_;
  std::vector<float> action_;
  /// The TD errors of the latest weighted_loss().
  Tensor errors_;
  /// For each period given to every(), whether it is due in the current update.
  std::map<int64_t, Switch> due_;
};

}  // namespace tachy::rl
