#include <algorithm>
#include <cmath>
#include <map>

#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/vision/data/access.h>
#include <tachy/vision/train/scores.h>

namespace tachy::vision {

using tachy::detail::refuse;

Tensor detail::label_map(const Classifier& classifier, const Dataset& data) {
  const std::vector<std::string>& own = classifier.class_names();
  const std::vector<std::string> names = data.class_names();
  if (own.empty() || std::ranges::mismatch(own, names).in2 == names.end()) return {};
  std::map<std::string, int64_t> by_name;
  for (int64_t label = 0; label < std::ssize(own); ++label) by_name.emplace(own[label], label);
  if (std::ssize(names) != data.classes())
    refuse("the data has {} classes, and {} names for them", data.classes(), names.size());
  std::vector<int64_t> labels;
  labels.reserve(names.size());
  for (const std::string& name : names) labels.push_back(by_name.contains(name) ? by_name[name] : -1);

  std::vector<float> image(data.image_shape().numel());
  const bool knows_all = std::ranges::min(labels) >= 0;
  for (int64_t sample = 0; !knows_all && sample < data.size(); ++sample) {
    const int64_t label = read_sample(data, sample, image);
    if (labels[label] >= 0) continue;
    const bool is_ascii = std::ranges::all_of(names[label], [](unsigned char byte) { return byte < 128; });
    refuse("the data has images of the class '{}', which is not among the model's training classes{}",
           names[label], is_ascii ? "" : ", or its accents are encoded differently there");
  }
  return Tensor::from(labels).to(classifier.device());
}

std::pair<Tensor, Tensor> detail::logits_and_labels(const Classifier& classifier, const Batch& batch,
                                                    const Dataset& data, const Tensor& map) {
  const Tensor logits = classifier(batch.images);
  const int64_t classes = map.defined() ? std::ssize(classifier.class_names()) : data.classes();
  if (logits.rank() != 2 || logits.size(1) < classes)
    refuse("the data has {} classes, but the model gives logits of shape {}", classes,
           to_string(logits.shape()));
  return {logits, map.defined() ? take(map, batch.labels) : batch.labels};
}

Evaluation evaluate(const Classifier& classifier, const DatasetPtr& data, const EvalOptions& options) {
  Loader loader(
      data,
      {.batch_size = options.batch_size, .shuffle = false, .augment = false, .device = classifier.device()});
  const Tensor map = detail::label_map(classifier, *data);
  const nn::InMode mode(classifier.network(), false);
  const auto score = compile([&](const Tensor& images, const Tensor& data_labels) {
    const auto [logits, labels] = detail::logits_and_labels(classifier, {images, data_labels}, *data, map);
    const Tensor losses = nn::cross_entropy(logits, labels, nn::Reduction::none);
    return std::pair(sum(argmax(logits) == labels), sum(losses.to(DType::float64)));
  });
  const int64_t batches = loader.batches_per_epoch();
  const auto own = options.across_ranks ? tachy::detail::partition_rows(batches)
                                        : tachy::detail::Rows{batches, 0, batches};
  // Per batch: samples, correct predictions and loss. They are summed in batch order on any number of ranks.
  std::vector<double> totals;
  for (int64_t i = own.first; i < own.first + own.count && !(options.interrupted && options.interrupted());
       ++i) {
    const auto [images, labels] = loader.batch(i);
    const auto [correct, loss] = score(images, labels);
    totals.insert(totals.end(),
                  {static_cast<double>(labels.numel()), correct.item<double>(), loss.item<double>()});
    if (!std::isfinite(totals.back()))
      tachy::detail::fail(
          "evaluation: the loss of batch {} is not finite; the weights have diverged, or an image holds NaN",
          i);
  }
  if (options.across_ranks) totals = tachy::detail::all_gather_values(totals);
  Evaluation result;
  for (size_t i = 0; i < totals.size(); i += 3) {
    result.samples += static_cast<int64_t>(totals[i]);
    result.accuracy += totals[i + 1];
    result.loss += totals[i + 2];
  }
  const auto count = static_cast<double>(std::max<int64_t>(result.samples, 1));
  return {result.accuracy / count, result.loss / count, result.samples};
}

experiment::Scores detail::scores_of(const Evaluation& result) {
  return {
      {"accuracy", result.accuracy}, {"loss", result.loss}, {"samples", static_cast<double>(result.samples)}};
}

void detail::add_evaluation(experiment::Job& job, const Classifier& classifier, const DatasetPtr& data,
                            int64_t batch_size) {
  for (const auto& [name, value] : scores_of({})) job.score_names.push_back(name);
  job.best_score = "accuracy";
  job.evaluate = [=](const std::function<bool()>& interrupted) {
    const Evaluation result = evaluate(classifier, data, {batch_size, interrupted, true});
    std::vector<double> values;
    for (const auto& [name, value] : scores_of(result)) values.push_back(value);
    return result.samples == data->size() ? values : std::vector<double>();
  };
}

}  // namespace tachy::vision
