#pragma once

#include <tachy/experiment/run.h>
#include <tachy/vision/evaluate.h>

// Evaluation results in the form that runs record.
namespace tachy::vision::detail {

experiment::Scores scores_of(const Evaluation& result);

/// Makes `job` evaluate the classifier on `data`.
void add_evaluation(experiment::Job& job, const Classifier& classifier, const DatasetPtr& data,
                    int64_t batch_size);

}  // namespace tachy::vision::detail
