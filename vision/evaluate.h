#pragma once

#include <functional>

#include <tachy/vision/classifier.h>

namespace tachy::vision {

struct Evaluation {
  /// From 0 to 1.
  double accuracy = 0;
  /// The mean cross-entropy.
  double loss = 0;
  int64_t samples = 0;
};

struct EvalOptions {
  int64_t batch_size = 128;
  /// Asked before each batch. If it says yes, the result covers the samples so far.
  std::function<bool()> interrupted = {};
  /// All ranks call it, score a share of the batches and get the result of all.
  bool across_ranks = false;
};

/// Scores each sample once, in eval mode, and then restores the mode. Classes that have names are matched by
/// those. A loss that is not finite is an error.
Evaluation evaluate(const Classifier& classifier, const DatasetPtr& data, const EvalOptions& options = {});

}  // namespace tachy::vision
