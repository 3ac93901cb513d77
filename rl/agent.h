#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <tachy/core/ranks.h>
#include <tachy/experiment/trainer.h>
#include <tachy/nn/optimizers.h>
#include <tachy/rl/env_source.h>
#include <tachy/rl/policy.h>

namespace tachy::rl {

namespace detail {
class BatchRunner;
}  // namespace detail

// clang-format off
// The options of an algorithm's default networks, given their defaults: an activation, an init and the widths.
#define TACHY_MLP_OPTIONS(X, ACTIVATION, INIT, ...) \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{__VA_ARGS__}), at_least(1), "Widths of the networks' hidden layers") \
  X(nn::Activation, activation, nn::Activation::ACTIVATION, any(), "Activation function: relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::INIT, any(), "Weight initialisation: pytorch, glorot, he or orthogonal")

// The options that every algorithm has. It must also have gamma and those of TACHY_MLP_OPTIONS.
#define TACHY_AGENT_OPTIONS(X) \
  X(int64_t, n_envs, 1, from(1, 65536), "Environments stepped as a batch, over all ranks; each one's steps count toward the budget") \
  X(bool, normalize_obs, false, any(), "Normalise observations by their running mean and standard deviation") \
  X(bool, normalize_reward, false, any(), "Scale rewards by the running standard deviation of the discounted return") \
  X(std::string, learning_rate_schedule, "constant", any(), "Schedule of the learning rate: constant, or linear or cosine decay to 0") \
  X(int64_t, schedule_steps, 0, at_least(0), "Steps over which schedules run; 0 for the whole training budget")
// clang-format on

/// An algorithm with its environments; derive from OffPolicyAgent or OnPolicyAgent. Its metrics begin with
/// episode_return and episode_length.
///
/// The new_*() functions register the networks and optimisers that they make, so checkpoints hold them. An
/// algorithm registers the rest of its state with add_optimizer() and add_tensor().
///
/// After join_ranks(), all ranks construct it with the same options and seed. Each steps a share of the
/// environments, stores the experience of all, and trains on a Shard of each batch.
class Agent : public experiment::Trainer {
 public:
  ~Agent() override;

  /// The live policy, which changes as the agent learns.
  virtual const Policy& policy() const = 0;
  /// Environment steps, summed over all its environments.
  int64_t steps() const override;
  int64_t updates() const override;
  TensorFile model() const override;
  /// The policy's architecture, and labels().
  experiment::Metadata model_metadata() const override;
  double input_seconds() const override;
  void gather_state() override;
  std::vector<int64_t> episode_restarts() const override;
  /// metrics().latest(), and once an episode has ended, the mean return and length of the last 100 episodes
  /// under Stable-Baselines3's names, ep_rew_mean and ep_len_mean.
  std::map<std::string, double> latest_metrics() const;
  /// Sets the step at which schedules end, unless the option schedule_steps is given.
  void set_budget(int64_t total);
  /// Metadata to store with the model, such as {"env", "Pendulum-v1"}.
  std::map<std::string, std::string>& labels() { return labels_; }

  const Space& observation_space() const { return observation_space_; }
  const Space& action_space() const { return action_space_; }
  int64_t n_envs() const { return setup_.n_envs; }
  /// One of the own_envs() environments that this rank steps.
  Env& env(int64_t index = 0) const;
  int64_t own_envs() const;
  /// The results of the latest step in the environments of all ranks, with rewards not normalised.
  std::span<const Outcome> outcomes() const;

 protected:
  using Role = experiment::Role;

  /// The generator for initial weights, samples and noise. Checkpoints hold its state.
  const Rng& rng() const { return rng_; }
  Device device() const { return rng_.state().device(); }
  const Normalizer& obs_normalizer() const { return obs_normalizer_; }
  /// The spec of a network that takes an observation, and `actions` more inputs if it is a Q-function.
  NetworkSpec spec_for(int64_t outputs, int64_t actions = 0) const;
  /// The policy's network, registered as "actor". An empty `maker` gives the Mlp that the options describe.
  Network new_actor(const NetworkMaker& maker, const NetworkSpec& spec, double output_gain = 1);
  /// Likewise a network that only training needs, registered as `name`.
  Network new_network(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec);
  /// A target network: a copy of `source` in eval mode.
  Network new_target(const std::string& name, const NetworkMaker& maker, const Network& source);
  /// An ensemble of Q-functions, registered as "name.q1", "name.q2" and so on.
  Critics new_critics(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec,
                      int64_t count);
  /// A target network for each of `source`.
  Critics new_targets(const std::string& name, const NetworkMaker& maker, const Critics& source);
  /// An Adam optimiser, registered as `name`.
  nn::Adam new_adam(const std::string& name, const std::vector<Tensor>& parameters, double rate,
                    double epsilon = 1e-8);

  /// The fraction of schedule_steps that has passed, up to 1. Compiled functions see its current value.
  const Tensor& progress() const { return progress_; }
  /// The current value of a quantity that starts at `first` and follows the named schedule.
  Tensor scheduled(double first, const std::string& schedule) const;
  /// Steps `optimizer` on `loss`, with `rate` as the start of the learning-rate schedule. The gradients are
  /// averaged over the ranks, and clipped to `max_norm` unless that is 0. It throws if the optimiser or one
  /// of its parameters is not registered.
  void optimizer_step(nn::Optimizer& optimizer, const Tensor& loss, double rate, double max_norm = 0) const;
  /// Returns `name`, or throws if it is not the name of a schedule.
  static const std::string& checked_schedule(const std::string& name);

 private:
  friend class OffPolicyAgent;
  friend class OnPolicyAgent;

  /// The options that this class reads.
  struct Setup {
    template <class Options>
    static Setup of(const Options& o, int64_t batch_size) {
      return {o.n_envs,         o.normalize_obs, o.normalize_reward, o.learning_rate_schedule,
              o.schedule_steps, o.gamma,         o.net_arch,         o.activation,
              o.init,           batch_size};
    }

    int64_t n_envs;
    bool normalize_obs;
    bool normalize_reward;
    std::string learning_rate_schedule;
    int64_t schedule_steps;
    double gamma;
    std::vector<int64_t> net_arch;
    nn::Activation activation;
    nn::Init init;
    /// The largest batch that a network is given.
    int64_t batch_size;
  };

  Agent(EnvSource env, const Setup& setup, uint64_t seed, const std::vector<std::string>& metric_names,
        Device device);

  void register_state();
  Network unregistered_network(const NetworkMaker& maker, const NetworkSpec& spec, double output_gain) const;
  /// Steps the environments, with a row of `action` for each, and updates the episode metrics and the
  /// normalisers.
  void step_envs(std::span<const float> action);
  void update_normalizers();
  /// Counts an update. `values` are the algorithm's metrics, from number `first` on.
  void count_update(const Tensor& values, size_t first);
  void update_progress();

  Setup setup_;
  std::vector<std::unique_ptr<Env>> envs_;
  Space observation_space_;
  Space action_space_;
  std::unique_ptr<detail::BatchRunner> runner_;
  Rng rng_;
  Normalizer obs_normalizer_;
  Normalizer reward_normalizer_;
  /// Each environment's discounted return so far.
  std::vector<float> returns_;
  /// Scratch space for update_normalizers().
  std::vector<float> normalizer_rows_;
  Tensor progress_;
  /// Steps by which progress_ trails steps(), so that a rollout trains at the learning rate of its start.
  int64_t progress_lag_ = 0;
  bool warns_at_end_;
  bool has_schedule_steps_;
  size_t metric_count_;
  int64_t updates_ = 0;
  std::map<std::string, std::string> labels_;
};

}  // namespace tachy::rl
