#include <cmath>

#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/vision/evaluate.h>
#include <tachy/vision/loader.h>
#include <tachy/vision/train/fit.h>

namespace tachy::vision {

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
  const auto own =
      options.across_ranks ? tachy::detail::share_of(batches) : tachy::detail::Rows{batches, 0, batches};
  // Three for each batch. They are added in one order, however many ranks there are.
  std::vector<double> figures;
  for (int64_t i = own.first; i < own.first + own.count && !(options.interrupted && options.interrupted());
       ++i) {
    const auto [images, labels] = loader.batch(i);
    const auto [right, loss] = score(images, labels);
    figures.insert(figures.end(),
                   {static_cast<double>(labels.numel()), right.item<double>(), loss.item<double>()});
    if (!std::isfinite(figures.back()))
      tachy::detail::fail(
          "evaluation: the loss of batch {} is not finite; the weights have diverged, or an image holds NaN",
          i);
  }
  if (options.across_ranks) figures = tachy::detail::gather_values(figures);
  Evaluation result;
  for (size_t i = 0; i < figures.size(); i += 3) {
    result.samples += static_cast<int64_t>(figures[i]);
    result.accuracy += figures[i + 1];
    result.loss += figures[i + 2];
  }
  const auto count = static_cast<double>(std::max<int64_t>(result.samples, 1));
  return {result.accuracy / count, result.loss / count, result.samples};
}

}  // namespace tachy::vision
