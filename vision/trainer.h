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
  X(int64_t, epochs, 30, from(0, 1e9), "Passes over the training data; 0, or not given beside max_steps, for no limit") \
  X(int64_t, max_steps, 0, at_least(0), "End the run, and its schedule, at this step if that is sooner; 0 for no limit") \
  X(int64_t, batch_size, 128, at_least(1), "Images in a step, on all ranks together") \
  X(double, learning_rate, 0.1, at_least(0), "SGD's rate at the start") \
  X(std::string, schedule, "cosine", any(), "cosine, down to 0; or step, times 0.2 at 30%, 60% and 80% of the run") \
  X(double, momentum, 0.9, from(0, 0.9999), "Nesterov momentum") \
  X(double, weight_decay, 5e-4, at_least(0), "On every parameter") \
  X(double, label_smoothing, 0, from(0, 1), "The share of each label that goes to all classes alike") \
  X(bool, augment, true, any(), "Random crops, and flips as the option flip says") \
  X(std::string, flip, "auto", any(), "Mirror half of the images when augmenting: horizontal, none, or auto, which spares grey images and classes that face one way, such as digits") \
  X(bool, sync_batch_norm, false, any(), "Under mpirun, take batch norm's statistics over the whole batch, not each rank's share")
// clang-format on

struct TrainerOptions {
  TACHY_OPTIONS(TACHY_VISION_OPTIONS)
};

/// Trains a classifier by SGD on the cross-entropy, one batch in each step(). After join_ranks(), each rank
/// takes a Shard of it.
class Trainer : public experiment::Trainer {
 public:
  /// The seed decides the order, the crops and the flips.
  Trainer(Classifier classifier, const DatasetPtr& data, const TrainerOptions& options = {},
          uint64_t seed = 0, const CompileOptions& compile_options = {});

  /// The steps that the options ask for, and that the schedule spans: `trainer.learn(trainer.budget())`.
  int64_t budget() const { return budget_; }
  /// Whether it mirrors images, which for a `flip` of "auto" the data decides.
  bool flips() const { return loader_.flips(); }
  /// The ops of the step on a full batch, if the compile options ask for a profile.
  const std::vector<OpProfile>& profile() const { return profile_; }
  double input_seconds() const override { return data_seconds_; }
  void step() override;
  int64_t steps() const override { return steps_; }
  int64_t updates() const override { return steps_; }
  NamedTensors state() const override;
  /// Throws if it comes from training on other data.
  void load_state(const NamedTensors& state) override;
  TensorFile model() const override { return classifier_.model(); }

 private:
  /// Gives the loss and the accuracy.
  Tensor update(const Tensor& images, const Tensor& data_labels);
  /// Averages the figures, and with them the network's running statistics.
  Tensor agreed(const Tensor& figures) const;

  TrainerOptions options_;
  Classifier classifier_;
  DatasetPtr data_;
  /// The classifier's label for each of the data's; undefined if they agree.
  Tensor label_map_;
  Loader loader_;
  int64_t fingerprint_;
  int64_t budget_;
  nn::Schedule schedule_;
  nn::Sgd sgd_;
  Compiled<Tensor(Tensor, Tensor)> update_;
  int64_t steps_ = 0;
  double data_seconds_ = 0;
  bool timed_;
  std::vector<OpProfile> profile_;
};

}  // namespace tachy::vision
