#pragma once

#include <utility>

#include <tachy/vision/classifier.h>
#include <tachy/vision/loader.h>

// Matches a data set's labels to a classifier's classes.
namespace tachy::vision::detail {

/// A table from the data's labels to the classifier's, matched by class name. It is undefined if the labels
/// are the same, or if either has no names. Throws for a sample of a class unknown to the classifier.
Tensor label_map(const Classifier& classifier, const Dataset& data);

/// The batch's logits, and its labels translated by `map`. Throws unless there is a logit for each class.
std::pair<Tensor, Tensor> logits_and_labels(const Classifier& classifier, const Batch& batch,
                                            const Dataset& data, const Tensor& map);

}  // namespace tachy::vision::detail
