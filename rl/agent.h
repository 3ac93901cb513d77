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

// Rows for the options of every algorithm. It must also have gamma, net_arch, activation and init.
// clang-format off
#define TACHY_AGENT_OPTIONS(X) \
  X(int64_t, n_envs, 1, from(1, 65536), "Environments that step as a batch, on all ranks together; each counts toward the steps") \
  X(bool, normalize_obs, false, any(), "Scale observations by their running mean and deviation") \
  X(bool, normalize_reward, false, any(), "Scale rewards by the running deviation of the discounted return") \
  X(std::string, learning_rate_schedule, "constant", any(), "constant; or linear or cosine, down to 0") \
  X(int64_t, schedule_steps, 0, at_least(0), "The steps that schedules span; 0 for the budget")
// clang-format on

/// An algorithm at work on its environments; derive from OffPolicyAgent or OnPolicyAgent. Its metrics begin
/// with episode_return and episode_length.
///
/// After join_ranks(), all ranks make it with the same options and seed. Each steps a share of the
/// environments, keeps the experience of all, and works on a Shard of each batch.
class Agent : public experiment::Trainer {
 public:
  ~Agent() override;

  /// As it stands; it changes as the agent learns.
  virtual const Policy& policy() const = 0;
  /// Of all its environments together.
  int64_t steps() const override;
  TensorFile model() const override;
  double input_seconds() const override;
  void gather_state() override;
  std::vector<int64_t> episode_restarts() const override;
  /// metrics().latest(), and once an episode has ended, the mean return and length of the last 100 episodes
  /// under Stable-Baselines3's names, ep_rew_mean and ep_len_mean.
  std::map<std::string, double> latest_metrics() const;
  /// The step at which schedules end, unless the option schedule_steps says.
  void set_budget(int64_t total);
  /// Stored with the model, such as {"env", "Pendulum-v1"}.
  std::map<std::string, std::string>& labels() { return labels_; }

  const Space& observation_space() const { return observation_space_; }
  const Space& action_space() const { return action_space_; }
  int64_t n_envs() const { return setup_.n_envs; }
  /// For a callback: one of the environments that this rank steps, and what the latest step led to in those
  /// of all ranks, with raw rewards.
  Env& env(int64_t index = 0) const;
  int64_t own_envs() const;
  std::span<const Outcome> outcomes() const;

 protected:
  /// For checkpoints, every tensor that the algorithm changes: its optimisers' state, and its networks, but
  /// for the two that OnPolicyAgent holds.
  virtual NamedTensors learned() const = 0;

  /// For weights, samples and noise. It is saved with the rest.
  const Rng& rng() const { return rng_; }
  Device device() const { return rng_.state().device(); }
  const Normalizer& obs_normalizer() const { return obs_normalizer_; }
  /// For these observations, and `actions` more inputs.
  NetworkSpec spec_for(int64_t outputs, int64_t actions = 0) const;
  /// By `own`; or if that is empty, an Mlp as the options say.
  Network new_network(const NetworkMaker& own, const NetworkSpec& spec, double output_gain = 1) const;
  /// In eval mode, with the weights of `source`.
  Network new_target(const NetworkMaker& own, const Network& source) const;

  /// The share of schedule_steps that has passed, up to 1, as a scalar that compiled functions follow.
  const Tensor& progress() const { return progress_; }
  /// `first` under the schedule of that name.
  Tensor scheduled(double first, const std::string& schedule) const;
  /// A step of `optimizer` on `loss`, at `rate` under the learning rate's schedule, with the gradients
  /// averaged over the ranks, and clipped to `max_norm` unless that is 0. It throws if learned() lacks the
  /// optimiser.
  void optimizer_step(nn::Optimizer& optimizer, const Tensor& loss, double rate, double max_norm = 0) const;
  /// Throws unless scheduled() knows it.
  static const std::string& checked_schedule(const std::string& name);

 private:
  friend class OffPolicyAgent;
  friend class OnPolicyAgent;

  /// As the options of the same names.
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
    /// The most rows that a network is given at once.
    int64_t batch_size;
  };

  Agent(EnvSource env, const Setup& setup, uint64_t seed, const std::vector<std::string>& metric_names,
        Device device);

  /// Steps the environments, with a row of `action` for each, and notes the episodes' metrics and the
  /// normalisers' statistics.
  void play(std::span<const float> action);
  void update_normalizers();
  /// What the next actions answer to, a row for each environment. It starts the episodes that are due.
  std::span<const float> observation();
  /// Counts an update. Its figures are those of the metrics' names from number `first` on.
  void count_update(const Tensor& figures, size_t first);
  /// Adds what every agent keeps to `state`.
  NamedTensors with_common_state(NamedTensors state) const;
  /// Checks all, calls `load_rest` with what is under `rest`, and then writes `own` and the common state.
  void load_parts(const NamedTensors& state, const NamedTensors& own, const std::string& rest,
                  const std::function<void(const NamedTensors&)>& load_rest);
  /// Runs `act` with the policy's network in eval mode.
  Tensor in_eval_mode(const std::function<Tensor()>& act) const;
  void note_progress();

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
  /// The rows that update_normalizers() counts.
  std::vector<float> counted_;
  Tensor progress_;
  /// Steps by which it trails: a rollout is learned at the rate of its start.
  int64_t progress_lag_ = 0;
  bool warns_at_end_;
  bool has_own_span_;
  size_t figure_count_;
  int64_t updates_ = 0;
  std::map<std::string, std::string> labels_;
};

}  // namespace tachy::rl
