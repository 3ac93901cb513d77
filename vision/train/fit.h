#pragma once

#include <utility>

#include <tachy/vision/classifier.h>
#include <tachy/vision/loader.h>

// What training and evaluation both need when a classifier meets data.
namespace tachy::vision::detail {

/// The classifier's label for each of the data's, by the names of the classes. It is undefined if the labels
/// agree, or if either has no names. Throws if the data has a sample of a class that the classifier lacks.
Tensor label_map(const Classifier& classifier, const Dataset& data);

/// The batch's logits, and its labels through `map`. Throws unless there is a logit for each class.
std::pair<Tensor, Tensor> logits_and_labels(const Classifier& classifier, const Batch& batch,
                                            const Dataset& data, const Tensor& map);

}  // namespace tachy::vision::detail
