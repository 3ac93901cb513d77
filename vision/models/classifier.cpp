#include <fmt/ranges.h>

#include <sstream>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/vision/classifier.h>
#include <tachy/vision/data/formats/formats.h>
#include <tachy/vision/data/reading.h>
#include <tachy/vision/data/streams.h>
#include <tachy/vision/models/models.h>

namespace tachy::vision {
namespace {

using tachy::detail::refuse;

constexpr const char* kMean = "input_mean";
constexpr const char* kStd = "input_std";
/// Each name is ended by a slash, which no folder's name holds.
constexpr const char* kClassesKey = "classes";

/// [size, side]: the share of each pixel along an axis in each pixel of the result, by the triangle filter of
/// formats::fit_square(). Distances are whole numbers here, so that vision/models/onnx.cpp rounds alike.
Tensor resampling_weights(int64_t size, int64_t shorter, int64_t side, Device device) {
  const auto from_middle = [&](int64_t count) {
    return 2 * arange(count, DType::float32, device) + (1 - count);
  };
  const Tensor distances = abs(unsqueeze(from_middle(size) * side, 1) - from_middle(side) * shorter);
  const Tensor weights = relu(2 * std::max(shorter, side) - distances);
  return weights / sum(weights, 0, true);
}

Tensor rounded_to_bytes(const Tensor& x) { return floor(x * 255 + detail::kRoundingOffset) / 255; }

Tensor over_background(const Tensor& rgba, const std::string& background) {
  Tensor colours = slice(rgba, 1, 0, 3);
  if (background == "none") return colours;
  const Tensor opacity = slice(rgba, 1, 3, 4);
  return rounded_to_bytes(colours * opacity +
                          (1 - opacity) * (formats::background_level(background) / 255.0));
}

Tensor scaled_to_square(const Tensor& pixels, int64_t side) {
  const int64_t shorter = std::min(pixels.size(2), pixels.size(3));
  Tensor x = pixels;
  for (int turn = 0; turn < 2; ++turn) {
    const Tensor rows = reshape(x, {x.size(0) * x.size(1) * x.size(2), x.size(3)});
    x = transpose(reshape(matmul(rows, resampling_weights(x.size(3), shorter, side, x.device())),
                          {x.size(0), x.size(1), x.size(2), side}));
  }
  return rounded_to_bytes(x);
}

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
  set_preprocessing(data->preprocessing());
}

Classifier Classifier::load(const std::filesystem::path& path, const ClassifierOptions& options) {
  Classifier result;
  detail::with_weights(path, [&](TensorFile& file) {
    const detail::Architecture found = detail::architecture_of(file.tensors);
    if (!file.tensors.contains(kMean) || !file.tensors.contains(kStd))
      refuse("it lacks {} or {}, the statistics of each channel for pixels from 0 to 1", kMean, kStd);
    const int64_t channels = found.model == "mlp" ? file.tensors.at(kMean).numel() : found.inputs;
    ClassifierOptions own = options;
    own.model = found.model;
    result.build(own, {found.inputs, 1, 1}, found.classes);
    result.set_preprocessing(detail::preprocessing_in(file.metadata));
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

void Classifier::set_preprocessing(const Preprocessing& preprocessing) const {
  detail::check_preprocessing(preprocessing);
  *preprocessing_ = preprocessing;
}

Tensor Classifier::preprocess(const Tensor& images) const {
  const bool has_alpha = images.rank() == 4 && images.size(1) == 4 && channels() == 3;
  if (images.rank() != 4 || (images.size(1) != channels() && !has_alpha) ||
      images.size(2) * images.size(3) == 0)
    refuse("this classifier takes images of [batch, {}, height, width], not {}", channels(),
           to_string(images.shape()));
  const bool is_real = is_floating(images.dtype());
  Tensor pixels = is_real ? images.to(DType::float32) : images / 255;
  if (is_real && tachy::detail::Recorder::current() == nullptr && !all(isfinite(pixels)).item<bool>())
    refuse("the images hold NaN or infinity");
  if (has_alpha) pixels = over_background(pixels, preprocessing_->background);
  const int64_t side = preprocessing_->image_size;
  return side == 0 || (images.size(2) == side && images.size(3) == side) ? pixels
                                                                         : scaled_to_square(pixels, side);
}

Tensor Classifier::operator()(const Tensor& images) const {
  return tachy::detail::as_floating(
      forward_((preprocess(images) - reshape(mean_, {-1, 1, 1})) / reshape(std_, {-1, 1, 1})));
}

NamedTensors Classifier::state() const {
  NamedTensors tensors = network_->state();
  tensors.insert({{kMean, mean_}, {kStd, std_}});
  return tensors;
}

TensorFile Classifier::model() const {
  TensorFile file{state(), detail::metadata_of(preprocessing())};
  std::erase_if(file.tensors, [](const auto& entry) { return entry.first.ends_with(".rng"); });
  const auto can_be_stored = [](const std::string& name) {
    return name.find('/') == std::string::npos && tachy::detail::is_utf8(name);
  };
  if (!class_names_.empty() && std::ranges::all_of(class_names_, can_be_stored))
    file.metadata[kClassesKey] = fmt::format("{}/", fmt::join(class_names_, "/"));
  return file;
}

void Classifier::load_weights(const std::filesystem::path& path) const {
  detail::with_weights(path, [&](const TensorFile& file) {
    const int64_t image_size = detail::preprocessing_in(file.metadata).image_size;
    assign(file.tensors);
    if (preprocessing_->image_size == 0) preprocessing_->image_size = image_size;
  });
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
