#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <tachy/core/safetensors.h>
#include <tachy/experiment/options.h>

namespace tachy::experiment {

/// Running means of named metrics, such as a loss, since the last take().
class Metrics {
 public:
  explicit Metrics(std::vector<std::string> names);

  const std::vector<std::string>& names() const { return names_; }
  /// Adds a metric. Its name is one line of text that is not yet a column of metrics.csv. Declare it again
  /// before a checkpoint is loaded.
  void declare(std::string name);
  void add(std::string_view name, double value);
  /// add(), but a new name becomes a metric, at any time. Checkpoints hold such names.
  void record(std::string_view name, double value);
  /// How many of names() were declared. Those that record() made follow them.
  size_t declared() const { return declared_; }
  /// Calls `use`, which may add(), with the values of a float32 tensor: at once if that is on the CPU. A read
  /// would stall a GPU, so there the call is deferred until settle(), or until 64 tensors are waiting.
  void when_ready(const Tensor& values, std::function<void(std::span<const float>)> use);
  /// Runs the calls that when_ready() deferred. take(), latest() and state() begin with this.
  void settle() const;
  /// Drops the calls that when_ready() deferred.
  void discard();
  /// Returns the means in the order of names(), with nothing for a metric that had no value, and resets them.
  std::vector<std::optional<double>> take();

  /// The means so far. A metric with no value since take() keeps the mean that take() returned.
  std::map<std::string, double> latest() const;

  /// A copy of the sums and counts. All its numbers are finite, even where a sum is not.
  Tensor state() const;
  void load_state(const Tensor& state);

 private:
  friend class Trainer;

  void insert(size_t index, std::string name);
  /// state(), and the names that record() made.
  NamedTensors named_state() const;
  /// These metrics after loading a named_state(). Throws if that has other declared ones.
  Metrics loaded(const NamedTensors& state) const;

  std::vector<std::string> names_;
  size_t declared_ = 0;
  /// A sum and a count for each name.
  std::vector<double> totals_;
  mutable std::vector<Tensor> waiting_;
  mutable std::vector<std::function<void(std::span<const float>)>> uses_;
  std::vector<float> values_;
  std::map<std::string, double> taken_;
};

/// What a tensor of a trainer's state is for. A checkpoint holds all roles, and a model file the first two.
enum class Role : uint8_t {
  /// Parameters and buffers of the network that inference runs.
  weights,
  /// Other values that inference needs, such as a normaliser's mean.
  statistics,
  /// Weights that only training needs: critics, target networks, a temperature.
  auxiliary,
  optimizer,
  /// A replay buffer, or an unfinished rollout.
  experience,
  /// The training loop's position: counters, generators, environments, metrics.
  loop
};

/// Saves and loads state that is not a fixed set of tensors, such as a host value or a buffer that grows. The
/// rows of a large buffer belong in an AppendLog.
struct StateHooks {
  std::function<NamedTensors()> save;
  std::function<void(const NamedTensors&)> load;
  /// Throws if load() could not take these tensors. By default they need the names and shapes of save()'s.
  std::function<void(const NamedTensors&)> check = {};
};

/// The base of everything that trains a step at a time. The caller may own the loop:
/// `while (t.steps() < n) t.step();`. A derived class registers its state in its constructor, with
/// add_module(), add_optimizer() and the like. Checkpoints and model files follow from that.
class Trainer {
 public:
  virtual ~Trainer() = default;
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// For RL, one step of the environment and the updates that are due. A NaN throws an Error that names the
  /// step and the source; on a GPU, some steps later (see Metrics::when_ready).
  virtual void step() = 0;
  virtual int64_t steps() const = 0;
  /// Optimiser steps; one update of all an agent's networks counts once.
  virtual int64_t updates() const = 0;
  Metrics& metrics() { return metrics_; }
  /// The time that this object's steps have spent in their environments, or waiting for their batches.
  virtual double input_seconds() const { return 0; }

  /// Throws if the memory that steps take, as in a replay buffer, would run out before that step.
  virtual void require_memory_until(int64_t /*step*/) const {}

  /// Takes `count` more steps, or fewer if `callback`, which runs after each, returns false.
  void learn(int64_t count, const std::function<bool()>& callback = {});

  /// All registered state: enough to resume bit for bit. The next step may change these tensors in place;
  /// snapshot() copies them.
  virtual NamedTensors state() const;
  /// Loads the state() of a trainer with the same options. Nothing changes unless all names and shapes fit.
  virtual void load_state(const NamedTensors& state);
  /// The part of the registered state that has one of these roles.
  NamedTensors state_of(const std::set<Role>& roles) const;
  /// Loads only the state that has one of these roles, and ignores tensors of the other roles.
  void load_state_of(const std::set<Role>& roles, const NamedTensors& state);
  /// Collects the state that only other ranks hold. All ranks call this before one of them calls state().
  virtual void gather_state() {}
  /// The steps at which load_state() could not restore an environment, and started a new episode.
  virtual std::vector<int64_t> episode_restarts() const { return {}; }
  /// The contents of a model file: the weights and statistics, with model_metadata().
  virtual TensorFile model() const;
  /// Describes the model, its architecture above all. Checkpoints carry it too.
  virtual Metadata model_metadata() const { return {}; }

  /// Writes state() to a file. The old file stays if that fails, or if a value is not finite. All ranks hold
  /// the same state, so one of them should save, and all should load.
  void save_checkpoint(const std::filesystem::path& path, Metadata metadata = {}) const;
  /// A checkpoint of these tensors of state(): `metadata` gains their roles, the options and
  /// model_metadata().
  TensorFile checkpoint_of(NamedTensors tensors, Metadata metadata) const;
  /// Throws, and changes nothing, if the checkpoint was saved with other options.
  void load_checkpoint(const std::filesystem::path& path);
  /// load_state() from a checkpoint that has been read. It also sets run_position().
  void restore(const TensorFile& checkpoint);
  /// Writes model() to a file, as safely as save_checkpoint() does.
  void save_model(const std::filesystem::path& path, Metadata metadata = {}) const;

  /// Identifies a checkpoint in a run's folder.
  struct RunPosition {
    std::string run_id;
    int64_t step = 0;
    /// Lists the files that hold rows of this trainer's AppendLogs. Loading other experience clears it.
    std::string pieces = {};

    bool operator==(const RunPosition&) const = default;
  };
  /// The checkpoint that was last written or restored. A run continues only if its folder still holds that.
  std::optional<RunPosition>& run_position() { return run_position_; }

 protected:
  explicit Trainer(std::vector<std::string> metric_names);

  /// Makes checkpoints carry these options.
  template <class Options>
  void record_options(Options options) {
    OptionSet set;
    options.declare(set);
    options_toml_ = set.toml();
  }

  /// Registers a module's parameters and buffers as "name.*", and returns the module to keep.
  template <std::derived_from<nn::Module> Module>
  Module add_module(const std::string& name, Role role, Module module) {
    add_tensors(name + ".", role, module.state());
    return module;
  }
  /// Likewise for an optimiser, as in `adam_(add_optimizer("adam", nn::Adam(parameters)))`.
  template <class Optimizer>
  Optimizer add_optimizer(const std::string& name, Optimizer optimizer) {
    add_tensors(name + ".", Role::optimizer, optimizer.state());
    return optimizer;
  }
  /// Registers a tensor that is updated in place, and returns it. Each name may be registered once.
  Tensor add_tensor(const std::string& name, Role role, const Tensor& tensor);
  /// add_tensor() for each, with `prefix` before its name.
  void add_tensors(const std::string& prefix, Role role, const NamedTensors& tensors);
  /// Registers a host value, which `save` copies into a tensor of fixed shape and `load` reads from one.
  void add_value(const std::string& name, Role role, const std::function<Tensor()>& save,
                 const std::function<void(const Tensor&)>& load);
  /// add_value() for a member that counts from 0, with the role `loop`.
  void add_counter(const std::string& name, int64_t& count);
  /// Registers the state whose names start with `prefix`. The hooks see the names without it. All state
  /// is checked first, and then loaded in the order of registration.
  void add_hooks(const std::string& prefix, Role role, StateHooks hooks);

  Metrics metrics_;

 private:
  struct Part {
    std::string prefix;
    Role role;
    StateHooks hooks;
  };

  /// The part with the longest prefix of a tensor's name; null if there is none.
  const Part* part_for(const std::string& name) const;

  std::vector<Part> parts_;
  std::string options_toml_;
  std::optional<RunPosition> run_position_;
};

}  // namespace tachy::experiment
