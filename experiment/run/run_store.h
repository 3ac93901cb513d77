#pragma once

#include <tachy/experiment/run.h>
#include <tachy/experiment/run/best_model.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/metrics_file.h>

namespace tachy::experiment::detail {

/// Locks a run's folder, and reads and writes its files. All ranks call it, but only rank 0 does I/O.
class RunStore {
 public:
  RunStore(const Job& job, const Launch& launch);

  /// Prepares for a new run. Throws if the folder holds one that is not to be overwritten.
  void start();
  /// Prepares to continue from `checkpoint`, or if null from the trainer's run_position(), and returns its
  /// metadata. Throws if the folder has another checkpoint, which this run would destroy.
  TensorFile resume(const TensorFile* checkpoint);
  /// Writes config.toml, backing up an edited one, and opens the metrics and the best model as they were at
  /// `logged_step`.
  void open(const Columns& columns, int64_t logged_step);

  void append(const Columns& columns, const Row& row);
  /// Writes the best model, if this evaluation is the best so far.
  void offer_as_best(const Scores& scores);
  /// Writes new pieces, the checkpoint, and then the model and any changed config, which a resume can
  /// rebuild.
  void save_checkpoint(const Summary& summary, int64_t logged_step);
  void save_summary(const Summary& summary);

  /// The step of the latest checkpoint.
  int64_t saved_step() const { return saved_step_; }
  /// The folder's name for error messages, which must be the same on all ranks.
  std::string folder_name() const;
  /// Empty except on rank 0.
  std::optional<Destination>& destination() { return folder_; }

 private:
  const Job& job_;
  const Launch& launch_;
  std::optional<Destination> folder_;
  std::string broadcast_name_;
  std::optional<MetricsFile> metrics_;
  std::optional<BestModel> best_;
  /// Tells this run from any other that the folder may come to hold.
  std::string run_id_;
  /// The config in the checkpoint, if the run was resumed.
  std::optional<std::string> stored_config_;
  int64_t saved_step_ = 0;
};

/// start_run() for a program that embeds tachy, such as Python, which handles signals itself. With an empty
/// folder it writes no files. With `continues`, the trainer already has the state of the folder's run, and
/// continues from there; that throws if another process has changed the run since.
Summary run_embedded(const Job& job, const Launch& launch, bool continues);

/// The options of the run that a resume of `folder` would continue. It reads only the checkpoint's header.
Settings stored_settings(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
