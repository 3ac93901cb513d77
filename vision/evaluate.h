#pragma once

#include <functional>

#include <tachy/vision/classifier.h>

namespace tachy::vision {

struct Evaluation {
  /// The fraction of samples classified correctly.
  double accuracy = 0;
  /// The mean cross-entropy.
  double loss = 0;
  int64_t samples = 0;
};

struct EvalOptions {
  int64_t batch_size = 128;
  /// Called before each batch. If it returns true, evaluation stops and covers the samples so far.
  std::function<bool()> interrupted = {};
  /// Split the batches among the ranks. All ranks must then call evaluate(), and all get the whole result.
  bool across_ranks = false;
};

/// Scores each sample once, in eval mode, and then restores the mode. Named classes are matched by name.
/// A loss that is not finite is an error.
Evaluation evaluate(const Classifier& classifier, const DatasetPtr& data, const EvalOptions& options = {});

}  // namespace tachy::vision
