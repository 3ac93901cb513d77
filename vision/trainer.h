#pragma once

#include <string>

#include <tachy/core/compile.h>
#include <tachy/experiment/trainer.h>
#include <tachy/nn/optimizers.h>
#include <tachy/nn/schedules.h>
#include <tachy/vision/classifier.h>
#include <tachy/vision/loader.h>

namespace tachy::vision {

// clang-format off
#define TACHY_VISION_OPTIONS(X) \
  X(int64_t, epochs, 30, from(0, 1e9), "Passes over the training data; 0 for no limit, which is the default if max_steps is given") \
  X(int64_t, max_steps, 0, at_least(0), "Limit on the optimiser steps, which also shortens the learning-rate schedule; 0 for no limit") \
  X(int64_t, batch_size, 128, at_least(1), "Images per optimiser step, summed over all ranks") \
  X(double, learning_rate, 0.1, at_least(0), "Initial learning rate of SGD") \
  X(std::string, schedule, "cosine", any(), "Learning-rate schedule: cosine (decay to 0) or step (times 0.2 at 30%, 60% and 80% of the run)") \
  X(double, momentum, 0.9, from(0, 0.9999), "Nesterov momentum of SGD") \
  X(double, weight_decay, 5e-4, at_least(0), "Weight decay (L2 penalty), applied to every parameter") \
  X(double, label_smoothing, 0, from(0, 1), "Label smoothing: fraction of each target that is spread evenly over all classes") \
  X(bool, augment, true, any(), "Augment training images with random crops, and with flips as set by flip") \
  X(std::string, flip, "auto", any(), "Random flips when augmenting: horizontal, none, or auto (horizontal, except for greyscale images and classes that face one way, such as digits)") \
  X(bool, sync_batch_norm, false, any(), "Under mpirun, compute batch norm's statistics over the whole batch, not over each rank's shard")
// clang-format on

struct TrainerOptions {
  TACHY_OPTIONS(TACHY_VISION_OPTIONS)
};

/// Trains a classifier by SGD on the cross-entropy, one batch in each step(). After join_ranks(), each rank
/// takes a Shard of it. Loading a checkpoint that was saved with other training data throws.
class Trainer : public experiment::Trainer {
 public:
  /// `seed` determines the shuffling, the crops and the flips.
  Trainer(Classifier classifier, const DatasetPtr& data, const TrainerOptions& options = {},
          uint64_t seed = 0, const CompileOptions& compile_options = {});

  /// The total number of steps, which the schedule spans: `trainer.learn(trainer.budget())`.
  int64_t budget() const { return budget_; }
  /// Whether random flips are on. With a `flip` of "auto", that depends on the data.
  bool flips() const { return loader_.flips(); }
  /// Per-op timings of a step on a full batch, if the compile options ask for a profile.
  const std::vector<OpProfile>& profile() const { return profile_; }
  double input_seconds() const override { return data_seconds_; }
  void step() override;
  int64_t steps() const override { return steps_; }
  int64_t updates() const override { return steps_; }
  /// The classifier's model file, whose tensors have PyTorch's names.
  TensorFile model() const override { return {classifier_.model().tensors, model_metadata()}; }
  experiment::Metadata model_metadata() const override { return classifier_.model().metadata; }

 private:
  void register_state();
  /// Takes one optimiser step, and returns the loss and the accuracy.
  Tensor update(const Tensor& images, const Tensor& data_labels);
  /// Averages the metrics and batch norm's running statistics over the ranks, and returns the metrics.
  Tensor all_reduce(const Tensor& step_metrics) const;

  TrainerOptions options_;
  Classifier classifier_;
  DatasetPtr data_;
  /// Maps the data's labels to the classifier's; undefined if they are the same.
  Tensor label_map_;
  Loader loader_;
  int64_t fingerprint_;
  int64_t budget_;
  nn::Schedule schedule_;
  nn::Sgd sgd_;
  Compiled<Tensor(Tensor, Tensor)> update_;
  int64_t steps_ = 0;
  double data_seconds_ = 0;
  bool profiling_;
  std::vector<OpProfile> profile_;
};

}  // namespace tachy::vision
