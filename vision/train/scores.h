#pragma once

#include <tachy/experiment/run.h>
#include <tachy/vision/evaluate.h>
#include <tachy/vision/loader.h>

// Scores a classifier on a data set, whose classes may be in another order than its own.
namespace tachy::vision::detail {

/// A table from the data's labels to the classifier's, matched by class name. It is undefined if the labels
/// are the same, or if either has no names. Throws for a sample of a class unknown to the classifier.
Tensor label_map(const Classifier& classifier, const Dataset& data);

/// The batch's logits, and its labels translated by `map`. Throws unless there is a logit for each class.
std::pair<Tensor, Tensor> logits_and_labels(const Classifier& classifier, const Batch& batch,
                                            const Dataset& data, const Tensor& map);

/// The result in the form that runs record.
experiment::Scores scores_of(const Evaluation& result);

/// Makes `job` evaluate the classifier on `data`.
void add_evaluation(experiment::Job& job, const Classifier& classifier, const DatasetPtr& data,
                    int64_t batch_size);

}  // namespace tachy::vision::detail
