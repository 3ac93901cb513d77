#pragma once

#include <tachy/experiment/run.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/metrics_file.h>

namespace tachy::experiment::detail {

/// Locks a run's folder, and reads and writes its files. All ranks call each function, and only rank 0
/// touches the folder.
class RunStore {
 public:
  RunStore(const Job& job, const Launch& launch);

  /// Prepares for a new run. Throws if the folder holds one that is not to be overwritten.
  void start();
  /// Prepares to continue from the checkpoint at `position`, and returns its metadata. Throws if the folder
  /// has another checkpoint, which this run would destroy, or if it has none unless `may_be_new`.
  TensorFile find_checkpoint(const std::optional<Trainer::RunPosition>& position, bool may_be_new);
  /// Takes over the run id and step of `checkpoint`, and backs up a config.toml that the user has edited.
  void continue_from(const TensorFile& checkpoint);
  /// Writes config.toml, and opens the metrics with their rows up to `logged_step`.
  void open(const std::vector<std::string>& columns, int64_t logged_step);

  void append(const Row& row);
  /// Writes the checkpoint, and then the model and any changed config, which a resume can rebuild from it.
  void save_checkpoint(const Summary& summary, int64_t logged_step);
  void save_summary(const Summary& summary);

  /// The step of the latest checkpoint.
  int64_t saved_step() const { return saved_step_; }
  /// Throws if the trainer's metrics are not those of `checkpoint`, since metrics.csv would lose columns.
  void require_same_metrics(const TensorFile& checkpoint) const;
  /// The folder's name for error messages, which must be the same on all ranks.
  std::string folder_name() const;
  /// Empty except on rank 0.
  std::optional<Destination>& destination() { return folder_; }

 private:
  void note_saved();

  const Job& job_;
  const Launch& launch_;
  std::optional<Destination> folder_;
  std::string broadcast_name_;
  std::optional<MetricsFile> metrics_;
  /// Tells this run from any other that the folder may come to hold.
  std::string run_id_;
  int64_t saved_step_ = 0;
};

}  // namespace tachy::experiment::detail
