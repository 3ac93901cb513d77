#pragma once

#include <filesystem>
#include <optional>

#include <tachy/experiment/trainer.h>

namespace tachy::experiment::detail {

/// Keeps a run's best_model.safetensors, whose metadata has its step and its score. A kill undoes the steps
/// since the checkpoint, so the best model of that time stays in a hidden file until the next checkpoint.
class BestModel {
 public:
  /// Goes back to the best model up to `logged_step`, from which the run in `folder` continues.
  BestModel(std::filesystem::path folder, int64_t logged_step);

  /// Writes the trainer's model if no earlier one has scored as high. A file of the user's is left alone.
  void offer(const Trainer& trainer, double score, Metadata metadata);
  void after_checkpoint(int64_t logged_step);

  /// Whether `file` is a best model that a run wrote.
  static bool is_own(const std::filesystem::path& file);

 private:
  struct Record {
    int64_t step;
    double score;
  };

  static std::optional<Record> record_in(const std::filesystem::path& file);

  std::filesystem::path folder_;
  std::optional<Record> best_;
  /// The logged step of the latest checkpoint.
  int64_t saved_step_;
};

}  // namespace tachy::experiment::detail
