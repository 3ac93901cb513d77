#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tachy/experiment/options.h>
#include <tachy/experiment/trainer.h>

// A run trains for a number of steps and writes a folder: config, metrics, checkpoint, model and summary.
namespace tachy::experiment {

// clang-format off
#define TACHY_RUN_OPTIONS(X) \
  X(int64_t, steps, 100'000, at_least(1), "Total steps to train for") \
  X(int64_t, seed, 0, at_least(0), "Seed of all random numbers") \
  X(int64_t, threads, 0, from(0, 1024), "Maximum number of threads; 0 for all CPUs. Results do not depend on it") \
  X(std::string, device, "auto", any(), "cpu, cuda[:N] or auto, which uses a GPU if a step is large enough to gain from it") \
  X(std::string, precision, "fp32", any(), "fp32, tf32 (GPU only) or bf16 (mixed precision; on a CPU, only convolutions use it)") \
  X(bool, deterministic, false, any(), "Use only deterministic GPU kernels; CPU kernels always are") \
  X(int64_t, eval_every, 0, at_least(0), "Steps between evaluations; 0 for only at the end") \
  X(int64_t, checkpoint_every, 50'000, at_least(0), "Steps between checkpoints; 0 for only at the start and end") \
  X(int64_t, log_every, 1000, at_least(1), "Steps between the rows of metrics.csv")
// clang-format on

struct RunOptions {
  TACHY_OPTIONS(TACHY_RUN_OPTIONS)
};

/// Replaces a device of "auto" by "cpu" or a GPU, and returns a line that gives the choice and its reason.
/// The line is empty if the device was not "auto". It loads CUDA only for a step with enough floating-point
/// operations.
std::string choose_device(RunOptions& options, double flops_per_step);

/// Sets this thread's number of threads, precision and determinism, and returns the device, where "auto" is
/// the CPU and "cuda" is the rank's own GPU. Throws if the device or precision is not available.
Device prepare(const RunOptions& options);

/// Options of one invocation, which are not stored with the run.
struct Launch {
  std::filesystem::path folder;
  /// The step at which to write a checkpoint and return; 0 for none.
  int64_t stop_after = 0;
  /// Suppresses the progress bar.
  bool quiet = false;
  /// A new run may replace one that the folder holds. The old run is deleted only when the new one has
  /// finished.
  bool overwrite = false;
};

/// Evaluation metrics by name, in order.
using Scores = std::vector<std::pair<std::string, double>>;

/// The contents of summary.json, and how the run ended.
struct Summary {
  struct Seconds {
    double train = 0;
    double eval = 0;
    double other = 0;
  };

  int64_t steps = 0;
  int64_t updates = 0;
  int threads = 0;
  int ranks = 1;
  Device device;
  Seconds seconds;
  /// The part of seconds.train that Trainer::input_seconds() counts.
  double input_seconds = 0;
  /// The latest evaluation, if any, and its step.
  Scores eval;
  int64_t eval_step = 0;
  /// From Trainer::episode_restarts(). After the first of them, the run differs from an uninterrupted one.
  std::vector<int64_t> episode_restarts;
  bool finished = false;
  /// SIGINT, SIGTERM or SIGHUP if one stopped the run; otherwise 0.
  int signal = 0;
  /// The name of the split that `eval` was computed on, if any.
  std::string eval_split = {};
  /// Launch::folder, or its new name if it was renamed during the run. It is not stored.
  std::filesystem::path folder = {};
};

/// The trainer, options and callbacks of a run.
struct Job {
  Trainer& trainer;
  RunOptions options;
  /// The text of config.toml.
  std::string config;
  /// The names of the scores, and a function that gives their values; none for a run without evaluation. It
  /// should poll `interrupted`, and may return an empty vector once that is true.
  std::vector<std::string> score_names = {};
  std::function<std::vector<double>(const std::function<bool()>& interrupted)> evaluate = {};
  /// Replaces `config` at each checkpoint, for a run that makes choices by timing and must store them.
  std::function<std::string()> latest_config = {};
  /// Printed at the start, such as the line from choose_device().
  std::string note = {};
  /// Runs after each step. If it returns false, the run writes a checkpoint and returns.
  std::function<bool()> after_step = {};
  /// The name of the split that `evaluate` uses, if any.
  std::string eval_split = {};
  /// Extra metadata for the run's model file.
  Metadata metadata = {};
  /// The name of the score whose highest value earns best_model.safetensors; empty for no such file.
  std::string best_score = {};
  /// How many of the last scores `evaluate` may leave out. Each gets its column when it is first given.
  size_t optional_scores = 0;
};

/// Trains in a new folder. While it does, SIGINT, SIGTERM and SIGHUP make it write a checkpoint and return.
/// After join_ranks(), all ranks must call it, and only rank 0 touches the folder.
Summary start_run(const Job& job, const Launch& launch);

/// The checkpoint of a run's folder, with its checksum verified. After join_ranks(), all ranks must construct
/// it.
class SavedRun {
 public:
  explicit SavedRun(const std::filesystem::path& folder);

  /// The options of the run, overridden by `changes`, from which to make its Job again.
  Settings settings(Settings changes = {}) const;
  int64_t step() const;
  /// Restores the trainer and continues training, exactly as if the run had never stopped.
  Summary resume(const Job& job, const Launch& launch) &&;

 private:
  std::filesystem::path path_;
  TensorFile file_;
};

}  // namespace tachy::experiment
