#pragma once

#include <optional>

#include <tachy/rl/agent.h>

namespace tachy::rl {

namespace detail {
class RolloutBuffer;
}  // namespace detail

/// Steps that the current policy took, a row for each. Observations and rewards are normalised if the options
/// say so. An action is as it was sampled, before it was clipped for the environment.
///
/// With memory, a row is a sequence of steps of one environment, so each tensor has a second axis for time.
struct Rollout {
  /// Converts from and to the list of tensors that compile() takes: the first six, and then the columns.
  Rollout(const std::vector<Tensor>& tensors, const std::vector<std::string>& names = {});
  operator std::vector<Tensor>() const;

  int64_t size() const { return obs.size(0); }
  std::vector<std::string> column_names() const;

  /// Rows as a Network takes them; uint8 if they are all bytes.
  Tensor obs;
  Tensor action;
  /// This and the next three have one value for each step.
  Tensor log_prob;
  Tensor value;
  Tensor advantage;
  Tensor returns;
  /// Those from Agent::add_column().
  NamedTensors columns;
};

/// A compiled function of a Rollout, which each rank runs on its own Shard. A result that is one Tensor is
/// taken to be metrics, and is averaged over the ranks, so that all ranks branch alike on it.
template <class Result, class... More>
class RolloutFunction {
 public:
  explicit RolloutFunction(std::function<Result(Rollout, More...)> function)
      : compiled_([function, names = names_](const std::vector<Tensor>& tensors, const More&... more) {
          const Rollout rows(tensors, *names);
          if constexpr (std::is_same_v<Result, Tensor>) {
            return mean_over_ranks(function(rows, more...));
          } else {
            return function(rows, more...);
          }
        }) {}

  Result operator()(const Rollout& rollout, const More&... more) const {
    const Shard shard(rollout.size());
    std::vector<Tensor> rows = rollout;
    if (names_->size() != rollout.columns.size()) *names_ = rollout.column_names();
    for (Tensor& part : rows) part = shard(part);
    return compiled_(rows, more...);
  }

 private:
  /// Those of the rollouts' columns.
  std::shared_ptr<std::vector<std::string>> names_ = std::make_shared<std::vector<std::string>>();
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
// clang-format on

/// The loop of algorithms that learn from their latest steps: collect `n_steps` in each environment, compute
/// values, advantages and lambda-returns, and call update(). It carries the state of recurrent networks.
/// Networks are in training mode only during update().
class RolloutAgent : public Agent {
 public:
  ~RolloutAgent() override;

  /// One step of each environment, and the update if that fills the rollout.
  void step() override;
  /// Learns from one rollout. It is plain C++, around compiled functions of the algorithm's own.
  virtual void update(const Rollout& rollout) = 0;

 protected:
  /// `options` has what Agent needs, n_steps and gae_lambda, and may have TACHY_RECURRENT_OPTIONS.
  template <class Options>
  RolloutAgent(EnvSource env, const Options& o, const std::vector<std::string>& metric_names, uint64_t seed,
               Device device)
      : RolloutAgent(std::move(env), setup_of(experiment::checked(o)), loop_of(o), metric_names, seed,
                     device) {
    record_options(o);
  }

  /// The actions to take for these rows, and their log-probabilities. The loop compiles it.
  virtual std::pair<Tensor, Tensor> explore(const Tensor& obs) = 0;
  /// The value of each row, from which returns are bootstrapped. The loop compiles it.
  virtual Tensor value(const Tensor& obs) const = 0;
  /// Shuffles a rollout into batches of `size` steps, or as many whole sequences as fit; the last may be
  /// short. A single step that is left over, which has no standard deviation, joins the batch before it.
  std::vector<Rollout> minibatches(const Rollout& rollout, int64_t size);

 private:
  struct Loop {
    int64_t n_steps;
    double gae_lambda;
    /// The largest batch that update() gives to a network.
    int64_t batch_size = INT64_MAX;
    int64_t sequence_length = 0;
  };

  template <class Options>
  static Setup setup_of(const Options& o) {
    Setup setup = Setup::of(o, std::min(o.n_steps, INT64_MAX / o.n_envs) * o.n_envs);
    if constexpr (requires { o.recurrent; }) {
      setup.backbone.recurrent = o.recurrent;
      setup.backbone.lstm_hidden_size = o.lstm_hidden_size;
      setup.backbone.n_lstm_layers = o.n_lstm_layers;
    }
    return setup;
  }

  template <class Options>
  static Loop loop_of(const Options& o) {
    Loop loop{o.n_steps, o.gae_lambda};
    if constexpr (requires { o.n_epochs + o.batch_size; }) loop.batch_size = o.batch_size;
    if constexpr (requires { o.sequence_length; }) loop.sequence_length = o.sequence_length;
    return loop;
  }

  RolloutAgent(EnvSource env, const Setup& setup, const Loop& loop,
               const std::vector<std::string>& metric_names, uint64_t seed, Device device);

  /// Throws for options that do not fit each other or the memory.
  void check_loop() const;
  void widen_experience() final;
  /// The floats of a row: the observation, its mask, and with memory an episode-start flag and the state.
  int64_t input_size() const { return row_size() + (state_size_ > 0 ? 1 + state_size_ : 0); }
  void write_input(std::span<const float> observation, bool is_start, const float* state, float* input) const;
  /// For each environment, its action, that action's log-probability, and the next recurrent state.
  Tensor act();
  void sample_actions();
  /// The values of these packed rows.
  std::vector<float> values_at(const std::vector<const float*>& addresses) const;
  Rollout finish_rollout();
  std::optional<Rollout> without_idle_steps(const Rollout& rollout) const;
  std::optional<Rollout> as_sequences(const Rollout& rollout) const;
  /// For each row of the full rollout, the row that its sequence gets.
  std::vector<int64_t> rows_for_sequences() const;

  Loop loop_;
  /// The seed for shuffling minibatches, and the count of shuffles so far.
  Tensor shuffles_;
  /// The floats of all recurrent networks' states, and those of each environment before its next step.
  int64_t state_size_ = 0;
  std::vector<float> states_;
  std::unique_ptr<detail::RolloutBuffer> rollout_;
  Tensor obs_;
  Compiled<Tensor()> act_;
  Compiled<Tensor(Tensor)> value_;
  /// A row for each environment: the networks' input, the result of act(), and the action that it gets.
  std::vector<float> inputs_;
  std::vector<float> sampled_;
  std::vector<float> clipped_;
};

}  // namespace tachy::rl
