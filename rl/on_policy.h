#pragma once

#include <optional>

#include <tachy/rl/agent.h>

namespace tachy::rl {

/// Steps that the current policy took, a row for each. Observations and rewards are normalised if the options
/// say so. An action is as it was sampled, before it was clipped for the environment.
struct Rollout {
  /// Converts from and to the list of tensors that compile() takes.
  Rollout(const std::vector<Tensor>& tensors);
  operator std::vector<Tensor>() const { return {obs, action, log_prob, value, advantage, returns}; }

  int64_t size() const { return obs.size(0); }

  Tensor obs;
  Tensor action;
  /// This and the rest are vectors.
  Tensor log_prob;
  Tensor value;
  Tensor advantage;
  Tensor returns;
};

/// A compiled function of a Rollout, which each rank runs on its own Shard. A result that is one Tensor is
/// taken to be metrics, and is averaged over the ranks, so that all ranks branch alike on it.
template <class Result, class... More>
class RolloutFunction {
 public:
  explicit RolloutFunction(std::function<Result(Rollout, More...)> function)
      : compiled_([function](const std::vector<Tensor>& rows, const More&... more) {
          if constexpr (std::is_same_v<Result, Tensor>) {
            return mean_over_ranks(function(rows, more...));
          } else {
            return function(rows, more...);
          }
        }) {}

  Result operator()(const Rollout& rollout, const More&... more) const {
    const Shard shard(rollout.size());
    std::vector<Tensor> rows = rollout;
    for (Tensor& part : rows) part = shard(part);
    return compiled_(rows, more...);
  }

 private:
  Compiled<Result(std::vector<Tensor>, More...)> compiled_;
};

/// Normalises to mean 0 and standard deviation 1; inside a Shard, over all ranks. A single value is
/// unchanged.
Tensor standardized(const Tensor& advantage);

// clang-format off
// The options that the built-in on-policy algorithms begin with, given their defaults.
#define TACHY_ROLLOUT_OPTIONS(X, LEARNING_RATE, N_STEPS, GAE_LAMBDA) \
  X(double, learning_rate, LEARNING_RATE, above(0), "Learning rate of Adam") \
  X(int64_t, n_steps, N_STEPS, at_least(1), "Steps of each environment in a rollout") \
  X(double, gae_lambda, GAE_LAMBDA, from(0, 1), "Lambda of generalised advantage estimation: 0 for one-step TD, 1 for Monte Carlo")

// The options that every algorithm that learns from rollouts has. It must also have n_steps and gae_lambda,
// and itself call standardized() if normalize_advantage is set.
#define TACHY_ON_POLICY_OPTIONS(X) \
  X(double, gamma, 0.99, from(0, 1), "Discount factor") \
  X(bool, normalize_advantage, true, any(), "Normalise the advantages of each batch to mean 0 and standard deviation 1") \
  X(double, log_std_init, 0, from(-20, 20), "Initial log standard deviation of continuous actions") \
  TACHY_MLP_OPTIONS(X, tanh, orthogonal, 64, 64) \
  TACHY_AGENT_OPTIONS(X)
// clang-format on

/// The loop that policy-gradient algorithms share: collect `n_steps` in each environment, compute values and
/// advantages, and call update(). It holds the actor and the value network, which are in training mode only
/// during update().
class OnPolicyAgent : public Agent {
 public:
  /// One step of each environment, and the update if that fills the rollout.
  void step() override;
  const StochasticPolicy& policy() const override { return actor_; }

  /// Learns from one rollout. It is plain C++, around compiled functions of the algorithm's own.
  virtual void update(const Rollout& rollout) = 0;

 protected:
  /// `options` has the rows of TACHY_ON_POLICY_OPTIONS, and may have the makers `actor` and `critic`. They
  /// are checked, and checkpoints carry them.
  template <class Options>
  OnPolicyAgent(EnvSource env, const Options& o, const std::vector<std::string>& metric_names, uint64_t seed,
                Device device)
      : OnPolicyAgent(std::move(env), Setup::of(experiment::checked(o), 1), loop_of(o), metric_names, seed,
                      device) {
    record_options(o);
  }

  /// The policy's parameters, then the critic's.
  std::vector<Tensor> parameters() const;
  const Network& critic() const { return critic_; }
  /// The critic's value of each row.
  Tensor value(const Tensor& obs) const;
  /// Shuffles a rollout into batches of `size`; the last may be short. A single row that is
  /// left over, which has no standard deviation, joins the batch before it.
  std::vector<Rollout> minibatches(const Rollout& rollout, int64_t size);
  /// Counts an optimiser step, and logs `values` as the constructor's metrics from number `first` on.
  void note_update(const Tensor& values, size_t first = 0) { count_update(values, first); }

 private:
  struct Loop {
    int64_t n_steps;
    double gae_lambda;
    double log_std_init;
    /// The largest batch that update() gives to a network.
    int64_t batch_size;
    NetworkMaker actor;
    NetworkMaker critic;
  };

  template <class Options>
  static Loop loop_of(const Options& o) {
    Loop loop{o.n_steps, o.gae_lambda, o.log_std_init, INT64_MAX, {}, {}};
    if constexpr (requires { o.n_epochs + o.batch_size; }) loop.batch_size = o.batch_size;
    if constexpr (requires { o.actor; }) loop.actor = o.actor;
    if constexpr (requires { o.critic; }) loop.critic = o.critic;
    return loop;
  }

  /// The offset of each field of a step in its row of rows_.
  struct Columns {
    Columns(int64_t obs_size, int64_t action_size);

    int64_t obs = 0, action, log_prob, next_obs, reward, terminated, ends, width;
  };

  OnPolicyAgent(EnvSource env, const Setup& setup, const Loop& loop,
                const std::vector<std::string>& metric_names, uint64_t seed, Device device);

  /// Returns n_steps, or throws if the rollout and the networks would not fit in memory.
  int64_t checked_n_steps(const Loop& loop) const;
  void sample_actions();
  float* row(int64_t index) { return &rows_[index * columns_.width]; }
  /// The critic's values of the observations at these addresses.
  std::vector<float> values_at(const std::vector<const float*>& addresses) const;
  Rollout finish_rollout();
  std::optional<Rollout> without_autoresets(const Rollout& rollout);

  int64_t n_steps_;
  double gae_lambda_;
  StochasticPolicy actor_;
  Network critic_;
  /// The seed for shuffling minibatches, and the count of shuffles so far.
  Tensor shuffles_;
  Columns columns_;
  std::vector<float> rows_;
  int64_t filled_ = 0;
  Tensor obs_;
  /// Samples, for each environment, an action and its log-probability.
  Compiled<Tensor()> act_;
  Compiled<Tensor(Tensor)> value_;
  std::vector<float> normalised_;
  std::vector<float> sampled_;
  std::vector<float> clipped_;
};

}  // namespace tachy::rl
