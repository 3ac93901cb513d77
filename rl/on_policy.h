#pragma once

#include <optional>

#include <tachy/rl/agent.h>

namespace tachy::rl {

/// Steps that the present policy took, a row for each. Observations and rewards are normalised if the options
/// say so. An action is as it was drawn, before it was clipped for the environment.
struct Rollout {
  /// To and from the form that compile() takes.
  Rollout(const std::vector<Tensor>& tensors);
  operator std::vector<Tensor>() const { return {obs, action, log_prob, value, advantage, returns}; }

  int64_t size() const { return obs.size(0); }

  Tensor obs;
  Tensor action;
  /// The others are vectors.
  Tensor log_prob;
  Tensor value;
  Tensor advantage;
  Tensor returns;
};

/// A compiled function of a Rollout, of which each rank gives it a Shard. A result that is one Tensor is for
/// figures: it is averaged over the ranks, so all branch alike on it.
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

/// With mean 0 and deviation 1, inside a Shard over all ranks; but a single value stays as it is.
Tensor standardized(const Tensor& advantage);

// Rows for the options of every algorithm that learns from rollouts. It must also have n_steps and
// gae_lambda, and itself call standardized() if normalize_advantage says so.
// clang-format off
#define TACHY_ON_POLICY_OPTIONS(X) \
  X(double, gamma, 0.99, from(0, 1), "The discount") \
  X(bool, normalize_advantage, true, any(), "Bring the advantages of each batch to mean 0 and deviation 1") \
  X(double, log_std_init, 0, from(-20, 20), "The log of the first deviation of continuous actions") \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{64, 64}), at_least(1), "The hidden layers' widths") \
  X(nn::Activation, activation, nn::Activation::tanh, any(), "relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::orthogonal, any(), "How weights start: pytorch, glorot, he or orthogonal") \
  TACHY_AGENT_OPTIONS(X)
// clang-format on

/// The loop that policy-gradient algorithms share: play `n_steps` in each environment, value them, and hand
/// them to update(). It holds the actor and the critic of states. They are in eval mode while they play and
/// value, and in training mode in update().
class OnPolicyAgent : public Agent {
 public:
  /// One step of each environment, and the update if that fills the rollout.
  void step() override;
  int64_t updates() const override;
  NamedTensors state() const override;
  void load_state(const NamedTensors& state) override;
  const StochasticPolicy& policy() const override { return actor_; }

  /// Learns from one rollout. It is plain C++, around compiled functions of the algorithm's own.
  virtual void update(const Rollout& rollout) = 0;

 protected:
  /// `options` has the rows of TACHY_ON_POLICY_OPTIONS, and may have the makers `actor` and `critic`. They
  /// are checked, and checkpoints carry them.
  template <class Options>
  OnPolicyAgent(EnvSource env, const Options& o, const std::vector<std::string>& figures, uint64_t seed,
                Device device)
      : OnPolicyAgent(std::move(env), Setup::of(experiment::checked(o), 1), loop_of(o), figures, seed,
                      device) {
    record_options(o);
  }

  /// Those of the policy, then those of the critic.
  std::vector<Tensor> parameters() const;
  const Network& critic() const { return critic_; }
  /// The critic's, one for each row.
  Tensor value(const Tensor& obs) const;
  /// All its rows in a new random order, in batches of `size`; the last may be short. A single row that is
  /// left over, which has no deviation, joins the batch before it.
  std::vector<Rollout> minibatches(const Rollout& rollout, int64_t size);
  /// Counts an optimiser's step, and notes its figures under the constructor's names from number `first` on.
  void note_update(const Tensor& figures, size_t first = 0) { count_update(figures, first); }

 private:
  struct Loop {
    int64_t n_steps;
    double gae_lambda;
    double log_std_init;
    /// The most rows that update() gives to a network at once.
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

  /// Where each part of a step lies in its row.
  struct Columns {
    Columns(int64_t obs_size, int64_t action_size);

    int64_t obs = 0, action, log_prob, next_obs, reward, terminated, ends, width;
  };

  OnPolicyAgent(EnvSource env, const Setup& setup, const Loop& loop, const std::vector<std::string>& figures,
                uint64_t seed, Device device);

  /// The loop's n_steps, once there is found to be memory for it and for the networks.
  int64_t fitting_steps(const Loop& loop) const;
  void draw_actions();
  float* row(int64_t index) { return &rows_[index * columns_.width]; }
  NamedTensors own_state() const;
  /// The critic's values of the observations at these places.
  std::vector<float> values_at(const std::vector<const float*>& places) const;
  Rollout finish_rollout();
  std::optional<Rollout> without_idle_steps(const Rollout& rollout);

  int64_t n_steps_;
  double gae_lambda_;
  StochasticPolicy actor_;
  Network critic_;
  /// The seed of the minibatches' orders, and how many have been drawn.
  Tensor shuffles_;
  Columns columns_;
  std::vector<float> rows_;
  int64_t filled_ = 0;
  Tensor obs_;
  /// For each environment, an action and its log-probability.
  Compiled<Tensor()> act_;
  Compiled<Tensor(Tensor)> value_;
  std::vector<float> normalised_;
  std::vector<float> drawn_;
  std::vector<float> clipped_;
};

}  // namespace tachy::rl
