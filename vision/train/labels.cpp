#include <algorithm>
#include <map>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/vision/data/access.h>
#include <tachy/vision/train/labels.h>

namespace tachy::vision::detail {

using tachy::detail::refuse;

Tensor label_map(const Classifier& classifier, const Dataset& data) {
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

std::pair<Tensor, Tensor> logits_and_labels(const Classifier& classifier, const Batch& batch,
                                            const Dataset& data, const Tensor& map) {
  const Tensor logits = classifier(batch.images);
  const int64_t classes = map.defined() ? std::ssize(classifier.class_names()) : data.classes();
  if (logits.rank() != 2 || logits.size(1) < classes)
    refuse("the data has {} classes, but the model gives logits of shape {}", classes,
           to_string(logits.shape()));
  return {logits, map.defined() ? take(map, batch.labels) : batch.labels};
}

}  // namespace tachy::vision::detail
