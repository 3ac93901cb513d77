#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tachy/core/safetensors.h>
#include <tachy/experiment/options.h>

namespace tachy::experiment {

/// The means of some named figures since they were last taken.
class Metrics {
 public:
  explicit Metrics(std::vector<std::string> names);

  const std::vector<std::string>& names() const { return names_; }
  /// Adds a name of your own: one line of text that is no other column of metrics.csv. Do so before a run
  /// starts or a checkpoint is loaded.
  void declare(std::string name);
  void add(std::string_view name, double value);
  /// Calls `use`, which may add(), with the values of a float32 tensor: at once if that is on the CPU. To
  /// read from a GPU would leave it idle, so there the call comes with settle(), at the latest 64 tensors on.
  void when_ready(const Tensor& values, std::function<void(std::span<const float>)> use);
  /// take() and state() begin with this.
  void settle() const;
  /// Forgets what waits for settle().
  void discard();
  /// In the order of the names, with nothing for a figure that had no value. It starts all afresh.
  std::vector<std::optional<double>> take();

  /// The means so far; or for a figure with no value since take(), the last that it gave.
  std::map<std::string, double> latest() const;

  /// A copy of the sums and counts. All its numbers are finite, even where a sum is not.
  Tensor state() const;
  void load_state(const Tensor& state);

 private:
  std::vector<std::string> names_;
  /// A sum and a count for each name.
  std::vector<double> totals_;
  mutable std::vector<Tensor> waiting_;
  mutable std::vector<std::function<void(std::span<const float>)>> uses_;
  std::vector<float> values_;
  std::map<std::string, double> taken_;
};

/// Something that learns a step at a time. The caller may own the loop: `while (t.steps() < n) t.step();`.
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

  /// Takes `count` more steps, or fewer if `callback`, which runs after each, returns false.
  void learn(int64_t count, const std::function<bool()>& callback = {});

  /// All that it needs to go on to the bit. The tensors may change with the next step; snapshot() keeps them.
  virtual NamedTensors state() const = 0;
  /// From a trainer with the same options. Nothing changes unless the names and shapes fit.
  virtual void load_state(const NamedTensors& state) = 0;
  /// All ranks call this before one of them calls state(), which then has what only the others know.
  virtual void gather_state() {}
  /// The steps at which load_state() could not restore an environment, and started a new episode.
  virtual std::vector<int64_t> episode_restarts() const { return {}; }
  /// All that inference needs.
  virtual TensorFile model() const = 0;

  /// state() in a file. Each leaves the old file alone if it fails, or if a weight is not finite. All
  /// ranks hold the same, so one of them should call these, and all load.
  void save_checkpoint(const std::filesystem::path& path, Settings metadata = {}) const;
  /// Throws, and changes nothing, if it was saved with other options.
  void load_checkpoint(const std::filesystem::path& path);
  /// load_state() from the contents of a checkpoint, which also sets run_position().
  void restore(const TensorFile& checkpoint);
  /// model() in a file.
  void save_model(const std::filesystem::path& path, Settings metadata = {}) const;

  /// A checkpoint in a run's folder.
  struct RunPosition {
    std::string run_id;
    int64_t step = 0;

    bool operator==(const RunPosition&) const = default;
  };
  /// The last one that it wrote or was restored from. A run goes on only if its folder still holds that.
  std::optional<RunPosition>& run_position() { return run_position_; }

 protected:
  explicit Trainer(std::vector<std::string> metric_names) : metrics_(std::move(metric_names)) {}

  /// Makes checkpoints carry these options.
  template <class Options>
  void record_options(Options options) {
    OptionSet set;
    options.declare(set);
    options_toml_ = set.toml();
  }

  Metrics metrics_;

 private:
  std::string options_toml_;
  std::optional<RunPosition> run_position_;
};

}  // namespace tachy::experiment
