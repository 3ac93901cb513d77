#include <cmath>

#include <tachy/core/compile.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/vision/detail/fit.h>
#include <tachy/vision/evaluate.h>
#include <tachy/vision/loader.h>

namespace tachy::vision {

Evaluation evaluate(const Classifier& classifier, const DatasetPtr& data, const EvalOptions& options) {
  Loader loader(
      data,
      {.batch_size = options.batch_size, .shuffle = false, .augment = false, .device = classifier.device()});
  detail::check_class_names(classifier, *data);
  const nn::InMode mode(classifier.network(), false);
  const auto score = compile([&](const Tensor& images, const Tensor& labels) {
    const Tensor logits = detail::logits_for(classifier, images, *data);
    const Tensor losses = nn::cross_entropy(logits, labels, nn::Reduction::none);
    return std::pair(sum(argmax(logits) == labels), sum(losses.to(DType::float64)));
  });
  Evaluation result;
  for (int64_t i = 0; i < loader.batches_per_epoch() && !(options.interrupted && options.interrupted());
       ++i) {
    const auto [images, labels] = loader.batch(i);
    const auto [right, loss] = score(images, labels);
    result.accuracy += right.item<double>();
    result.loss += loss.item<double>();
    result.samples += labels.numel();
    if (!std::isfinite(result.loss))
      tachy::detail::fail(
          "evaluation: the loss of batch {} is not finite; the weights have diverged, or an image holds NaN",
          i);
  }
  const auto count = static_cast<double>(std::max<int64_t>(result.samples, 1));
  return {result.accuracy / count, result.loss / count, result.samples};
}

}  // namespace tachy::vision
