#pragma once

#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/vision/classifier.h>

// What training and evaluation both need when a classifier meets data.
namespace tachy::vision::detail {

/// Throws if both name their classes, and a label means one thing to each.
inline void check_class_names(const Classifier& classifier, const Dataset& data) {
  const std::vector<std::string> names = data.class_names();
  const auto [own, other] = std::ranges::mismatch(classifier.class_names(), names);
  if (own == classifier.class_names().end() || other == names.end()) return;
  tachy::detail::refuse("class {} is '{}' to the model, but '{}' in the data", other - names.begin(), *own,
                        *other);
}

/// Throws unless there is a logit for each class of the data.
inline Tensor logits_for(const Classifier& classifier, const Tensor& images, const Dataset& data) {
  Tensor logits = classifier(images);
  if (logits.rank() != 2 || logits.size(1) < data.classes()) {
    tachy::detail::refuse("the data has {} classes, but the model gives logits of shape {}", data.classes(),
                          to_string(logits.shape()));
  }
  return logits;
}

}  // namespace tachy::vision::detail
