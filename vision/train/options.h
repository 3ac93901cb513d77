#pragma once

#include <tachy/experiment/run.h>
#include <tachy/vision/trainer.h>

// The options that the train command, the eval command and Python's WideResNet share.
namespace tachy::vision::detail {

// clang-format off
#define TACHY_DATA_OPTIONS(X) \
  X(std::string, data, "", any(), "Folder of the data set: CIFAR, MNIST, or images in a folder per class") \
  X(std::string, eval_split, "auto", any(), "Split to evaluate on, such as val or train[-10%:]; auto for test if there is one, else val; or none")

#define TACHY_MODEL_OPTIONS(X) \
  X(std::string, model, "wrn-16-4", any(), "Network to train: wrn-DEPTH-WIDTH (a Wide ResNet) or mlp") \
  X(double, dropout, 0, from(0, 0.9999), "Dropout probability in the hidden layers")

#define TACHY_KERNEL_OPTIONS(X) \
  X(std::string, conv_algo, "auto", any(), "Convolution algorithm: auto, tune (the fastest by timing), or where supported winograd, direct or gemm; on a GPU also implicit_gemm, winograd_fused, winograd_nonfused or fft") \
  X(std::string, layout, "auto", any(), "Memory layout of the activations: auto, nchw or nhwc (channels last)")
// clang-format on

struct DataOptions {
  TACHY_OPTIONS(TACHY_DATA_OPTIONS)

  /// The data set's folder. Throws if the option `data` was not given.
  const std::string& folder() const;
  /// Replaces an `eval_split` of "auto" by test or val. A split that comes from a stored run also changes
  /// between those two if the data set has only the other.
  void choose_eval_split(bool is_stored = false);
  /// The number of samples of the evaluation split that `source_run` trained on, with its data in
  /// `its_folder`.
  int64_t samples_seen_by(const experiment::Metadata& source_run, const std::string& its_folder) const;
};

struct ModelOptions {
  TACHY_OPTIONS(TACHY_MODEL_OPTIONS)
};

struct KernelOptions {
  TACHY_OPTIONS(TACHY_KERNEL_OPTIONS)
};

/// The options of any training run. A subclass declares its own in `set`, and then calls declare_common().
struct TrainingConfig {
  TrainingConfig() = default;
  TrainingConfig(const TrainingConfig&) = delete;
  TrainingConfig& operator=(const TrainingConfig&) = delete;

  void declare_common();
  /// Sets the given options. If they include max_steps but not epochs, the epochs are unlimited.
  void apply(const experiment::Settings& given);
  double flops_per_step() const;
  /// The host memory for training on `count` images of that shape, not counting the data itself.
  double training_bytes(const Shape& image_shape, int64_t classes, int64_t count) const;
  /// Calls experiment::prepare(), and returns the options for a classifier on the run's device.
  ClassifierOptions prepare() const;

  ModelOptions net;
  KernelOptions kernels;
  TrainerOptions training;
  experiment::RunOptions run{.checkpoint_every = 500, .log_every = 50};
  experiment::OptionSet set;
};

/// Describes the run that trained a model: its metadata, and its config if the file is still in the run's
/// folder.
experiment::Metadata source_run_of(const std::filesystem::path& path);

}  // namespace tachy::vision::detail
