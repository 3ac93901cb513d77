#include <fmt/ranges.h>

#include <sstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/vision/classifier.h>
#include <tachy/vision/detail/models.h>
#include <tachy/vision/detail/reading.h>
#include <tachy/vision/detail/streams.h>

namespace tachy::vision {
namespace {

using tachy::detail::refuse;

constexpr const char* kMean = "input_mean";
constexpr const char* kStd = "input_std";
/// Each name is ended by a slash, which no folder's name holds.
constexpr const char* kClassesKey = "classes";

}  // namespace

Classifier::Classifier(const DatasetPtr& data, const ClassifierOptions& options) {
  const Shape shape = detail::checked_shape(data);
  build(options, shape, data->classes());
  describe(data);
}

void Classifier::build(const ClassifierOptions& options, const Shape& image_shape, int64_t classes) {
  const Rng rng(detail::seed_for(detail::Stream::weights, options.seed), options.device);
  std::optional<WideResNetOptions> wide = detail::parse_model(options.model);
  if (!wide) return adopt(detail::PixelMlp(image_shape.numel(), classes, options.dropout, rng));
  adopt(WideResNet({wide->depth, wide->width, classes, image_shape[0], options.dropout,
                    options.conv_algorithm, options.layout},
                   rng));
}

void Classifier::describe(const DatasetPtr& data) {
  detail::checked_shape(data);
  const std::vector<Tensor> parameters = network_->parameters();
  const Device device = parameters.empty() ? Device() : parameters.front().device();
  const auto [means, deviations] = detail::channel_statistics(*data);
  mean_ = means.to(device);
  std_ = deviations.to(device);
  class_names_ = data->class_names();
}

Classifier Classifier::load(const std::filesystem::path& path, const ClassifierOptions& options) {
  Classifier result;
  detail::with_weights(path, [&](TensorFile& file) {
    const detail::Architecture found = detail::architecture_of(file.tensors);
    if (!file.tensors.contains(kMean) || !file.tensors.contains(kStd))
      refuse("it lacks {} or {}, the statistics of each channel for pixels from 0 to 1", kMean, kStd);
    const int64_t channels = found.model == "mlp" ? file.tensors.at(kMean).numel() : found.inputs;
    result.build({.model = found.model,
                  .conv_algorithm = options.conv_algorithm,
                  .layout = options.layout,
                  .device = options.device},
                 {found.inputs, 1, 1}, found.classes);
    result.mean_ = zeros({channels}, DType::float32, options.device);
    result.std_ = ones_like(result.mean_);
    result.assign(file.tensors);
    std::istringstream names(file.metadata[kClassesKey]);
    for (std::string name; std::getline(names, name, '/');) result.class_names_.push_back(name);
    if (std::ssize(result.class_names_) != found.classes) result.class_names_.clear();
  });
  result.network_->eval();
  return result;
}

Tensor Classifier::operator()(const Tensor& images) const {
  if (images.rank() != 4 || images.size(1) != channels())
    refuse("this classifier takes images of [batch, {}, height, width], not {}", channels(),
           to_string(images.shape()));
  const Tensor pixels = is_floating(images.dtype()) ? images.to(DType::float32) : images / 255;
  return tachy::detail::as_floating(
      forward_((pixels - reshape(mean_, {-1, 1, 1})) / reshape(std_, {-1, 1, 1})));
}

NamedTensors Classifier::state() const {
  NamedTensors tensors = network_->state();
  tensors.insert({{kMean, mean_}, {kStd, std_}});
  return tensors;
}

TensorFile Classifier::model() const {
  TensorFile file{state()};
  std::erase_if(file.tensors, [](const auto& entry) { return entry.first.ends_with(".rng"); });
  const auto can_be_stored = [](const std::string& name) {
    return name.find('/') == std::string::npos && tachy::detail::is_utf8(name);
  };
  if (!class_names_.empty() && std::ranges::all_of(class_names_, can_be_stored))
    file.metadata[kClassesKey] = fmt::format("{}/", fmt::join(class_names_, "/"));
  return file;
}

void Classifier::load_weights(const std::filesystem::path& path) const {
  detail::with_weights(path, [&](const TensorFile& file) { assign(file.tensors); });
}

void Classifier::assign(NamedTensors weights) const {
  NamedTensors targets = model().tensors;
  std::erase_if(targets, [&](const auto& entry) {
    const std::string& name = entry.first;
    return !weights.contains(name) &&
           (name == kMean || name == kStd || name.ends_with("num_batches_tracked"));
  });
  for (const char* name : {kMean, kStd}) {  // they are often kept as [1, channels, 1, 1]
    if (weights.contains(name)) weights[name] = flatten(weights[name]);
  }
  if (weights.contains(kStd) && !all(weights[kStd] > 0).item<bool>()) refuse("'{}' must be above 0", kStd);
  assign_all(targets, weights);
}

}  // namespace tachy::vision
