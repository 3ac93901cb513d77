#pragma once

#include <functional>

#include <tachy/core/compile.h>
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
  CompileOptions compile = {};
  /// Asked before each batch. If it says yes, the result covers the samples so far.
  std::function<bool()> interrupted = {};
};

/// Scores each sample once, in eval mode, and then restores the mode.
Evaluation evaluate(const Classifier& classifier, const DatasetPtr& data, const EvalOptions& options = {});

}  // namespace tachy::vision
