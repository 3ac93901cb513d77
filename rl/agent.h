#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <tachy/core/ranks.h>
#include <tachy/experiment/trainer.h>
#include <tachy/nn/optimizers.h>
#include <tachy/rl/agent_options.h>
#include <tachy/rl/env_source.h>
#include <tachy/rl/policy.h>
#include <tachy/rl/replay.h>

namespace tachy::rl {

namespace detail {
class BatchRunner;
}  // namespace detail

/// An algorithm with its environments; derive from OffPolicyAgent, OnPolicyAgent or RolloutAgent. For another
/// kind of loop, derive from this class, and write step() with observations(), step_envs() and note_update().
/// Its metrics begin with episode_return and episode_length.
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
  /// One of the own_envs() environments that this rank steps. Throws if it is part of a VectorEnv.
  Env& env(int64_t index = 0) const;
  /// The batch that holds that environment.
  VectorEnv& vector_env(int64_t index = 0) const;
  int64_t own_envs() const;
  /// The results of the latest step in the environments of all ranks, with rewards not normalised.
  std::span<const Outcome> outcomes() const;

 protected:
  using Role = experiment::Role;
  /// Writes a column's value for the latest step of that environment, numbered over all ranks.
  using ColumnSource = std::function<void(int64_t env, std::span<float> value)>;

  /// `options` has the rows of TACHY_AGENT_OPTIONS, and may have those of the other lists in agent_options.h
  /// and the EncoderMaker `make_encoder`. They are checked, and checkpoints carry them.
  template <class Options>
  Agent(EnvSource env, const Options& o, const std::vector<std::string>& metric_names, uint64_t seed,
        Device device)
      : Agent(std::move(env), Setup::of(experiment::checked(o), 1), seed, metric_names, device) {
    record_options(o);
  }

  /// The current observations, normalised: a row for each environment, as a Network takes them. Environments
  /// whose episodes have ended are reset first.
  Tensor observations();
  /// Steps each environment with its row of `actions`, which are in its own units. The result is normalised,
  /// and its `weight` is 0 where an environment was waiting (EnvArrays). outcomes() has the truncations.
  Transitions step_envs(const Tensor& actions);
  /// Counts an optimiser step, and logs `values` as the constructor's metrics from number `first` on.
  void note_update(const Tensor& values, size_t first = 0);
  /// Keeps a value with each step, which batches then have among their `columns`. By default it is the
  /// environment's Env::info() of that name. Call it in the constructor.
  void add_column(const Column& column, ColumnSource source = {});

  /// The generator for initial weights, samples and noise. Checkpoints hold its state.
  const Rng& rng() const { return rng_; }
  Device device() const { return rng_.state().device(); }
  const Normalizer& obs_normalizer() const { return obs_normalizer_; }
  /// The spec of a network that takes an observation, and `actions` more inputs if it is a Q-function. A
  /// network with this spec gets the encoder and the memory that the options name.
  NetworkSpec spec_for(int64_t outputs, int64_t actions = 0) const;
  /// The default heads of the actor and of other networks, to change and give to mlp_maker().
  const MlpOptions& actor_mlp() const { return setup_.actor_mlp; }
  MlpOptions critic_mlp() const;
  /// The policy's network, registered as "actor". An empty `maker` gives the head that the options describe.
  Network new_actor(const NetworkMaker& maker, const NetworkSpec& spec, double output_gain = 1);
  /// Likewise a network that only training needs, registered as `name`.
  Network new_network(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec);
  /// A target network: a copy of `source` in eval mode. An empty `maker` stands for that of `source`.
  Network new_target(const std::string& name, const NetworkMaker& maker, const Network& source);
  /// An ensemble of Q-functions with one encoder, registered as "name.q1", "name.q2" and so on.
  Critics new_critics(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec,
                      int64_t count);
  /// A target network for each of `source`.
  Critics new_targets(const std::string& name, const NetworkMaker& maker, const Critics& source);
  /// An Adam optimiser, registered as `name`. It has the option weight_decay if any parameter is a matrix.
  nn::Adam new_adam(const std::string& name, const std::vector<Tensor>& parameters, nn::AdamOptions options);
  nn::Adam new_adam(const std::string& name, const std::vector<Tensor>& parameters, double rate,
                    double epsilon = 1e-8) {
    return new_adam(name, parameters, {.learning_rate = rate, .epsilon = epsilon});
  }
  /// Standard normal noise for the actions of each environment: fresh, or with use_sde a function of `obs`.
  Tensor exploration_noise(const Tensor& obs) const;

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
  friend class RolloutAgent;

  /// The options that this class reads.
  struct Setup {
    template <class Options>
    static Setup of(const Options& o, int64_t batch_size) {
      Setup setup{o.n_envs,           o.normalize_obs, o.normalize_reward,
                  o.normalize_images, o.action_masks,  o.learning_rate_schedule,
                  o.schedule_steps,   o.gamma,         o.weight_decay,
                  batch_size};
      setup.backbone = {
          .encoder = o.encoder, .features_dim = o.features_dim, .layer_norm = o.layer_norm, .init = o.init};
      setup.actor_mlp = {
          .net_arch = o.net_arch, .activation = o.activation, .layer_norm = o.layer_norm, .init = o.init};
      if constexpr (requires { o.make_encoder; }) setup.make_encoder = o.make_encoder;
      if constexpr (requires { o.critic_net_arch; }) setup.critic_net_arch = o.critic_net_arch;
      if constexpr (requires { o.share_features_extractor; })
        setup.shares_encoder = o.share_features_extractor;
      if constexpr (requires { o.shared_lstm; }) setup.shares_core = o.shared_lstm;
      if constexpr (requires { o.use_sde; }) {
        setup.actor_mlp.use_sde = o.use_sde;
        setup.actor_mlp.log_std_init = o.log_std_init;
        setup.sde_sample_freq = o.sde_sample_freq;
      }
      return setup;
    }

    int64_t n_envs;
    bool normalize_obs;
    bool normalize_reward;
    bool normalize_images;
    bool action_masks;
    std::string learning_rate_schedule;
    int64_t schedule_steps;
    double gamma;
    double weight_decay;
    /// The largest batch that a network is given.
    int64_t batch_size;
    BackboneOptions backbone = {};
    EncoderMaker make_encoder = {};
    MlpOptions actor_mlp = {};
    std::optional<std::vector<int64_t>> critic_net_arch = {};
    bool shares_encoder = false;
    bool shares_core = false;
    int64_t sde_sample_freq = -1;
  };

  Agent(EnvSource env, const Setup& setup, uint64_t seed, const std::vector<std::string>& metric_names,
        Device device);

  void register_state();
  /// The floats of an observation and its action mask.
  int64_t row_size() const { return observation_space_.size() + mask_size_; }
  /// A backbone for `spec`, with the encoder of `lender` if that is not null. A core of its own gets the next
  /// part of the recurrent state.
  detail::Backbone new_backbone(const NetworkSpec& spec, const Network* lender) const;
  Network add_network(const std::string& name, Role role, const NetworkMaker& maker, const NetworkSpec& spec,
                      const detail::Backbone& backbone);
  Network add_target(const std::string& name, const NetworkMaker& maker, const Network& source,
                     const Network* lender);
  /// Puts every network in eval mode for as long as the result lives.
  std::vector<std::unique_ptr<nn::InMode>> eval_mode() const;
  /// Makes the loop's experience again, after a column or a recurrent network has widened its rows.
  virtual void widen_experience() {}
  /// With use_sde, draws the noise again if that is due at this step of a rollout or of a round.
  void resample_noise(int64_t step);
  /// Steps the environments, with a row of `action` for each, and updates the episode metrics, the
  /// normalisers and the columns.
  void step_rows(std::span<const float> action);
  void update_normalizers();
  void read_columns();
  /// All columns of the latest step of one environment.
  std::span<const float> columns_of(int64_t env) const;
  void update_progress();

  Setup setup_;
  std::vector<std::unique_ptr<VectorEnv>> envs_;
  Space observation_space_;
  Space action_space_;
  int64_t mask_size_;
  std::unique_ptr<detail::BatchRunner> runner_;
  Rng rng_;
  Normalizer obs_normalizer_;
  Normalizer reward_normalizer_;
  /// Each environment's discounted return so far.
  std::vector<float> returns_;
  /// Scratch space for update_normalizers().
  std::vector<float> normalizer_rows_;
  /// Those from new_*(), without the targets.
  std::vector<Network> networks_;
  std::optional<Network> actor_network_;
  /// Those with a recurrent core of their own, in the order of their states in a row.
  std::vector<Network> recurrent_networks_;
  /// For use_sde: a matrix of standard normal numbers for each environment.
  Tensor sde_matrices_;
  std::vector<Column> columns_;
  std::vector<ColumnSource> column_sources_;
  /// The columns of the latest step, a row for each environment, and scratch space for one of them.
  std::vector<float> column_rows_;
  std::vector<float> column_values_;
  Tensor progress_;
  /// The value of progress_.
  float share_passed_ = 0;
  /// Steps by which progress_ trails steps(), so that a rollout trains at the learning rate of its start.
  int64_t progress_lag_ = 0;
  bool warns_at_end_;
  bool has_schedule_steps_;
  int64_t updates_ = 0;
  std::map<std::string, std::string> labels_;
};

}  // namespace tachy::rl
