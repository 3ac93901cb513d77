#include <fmt/ranges.h>

#include <sstream>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/random_stream.h>
#include <tachy/vision/classifier.h>
#include <tachy/vision/data/access.h>
#include <tachy/vision/data/images/image.h>
#include <tachy/vision/models/model_file.h>
#include <tachy/vision/models/models.h>

namespace tachy::vision {
namespace {

using tachy::detail::refuse;

constexpr const char* kMean = "input_mean";
constexpr const char* kStd = "input_std";
/// The metadata key of the class names. Each is followed by a slash, which cannot occur in a folder's name.
constexpr const char* kClassesKey = "classes";

/// The [size, side] matrix that resizes one axis with the triangle filter of detail::resize_and_crop().
/// Distances are scaled to integers, so that the exported ONNX graph rounds the same way.
Tensor resampling_weights(int64_t size, int64_t shorter, int64_t side, Device device) {
  const auto from_centre = [&](int64_t count) {
    return 2 * arange(count, DType::float32, device) + (1 - count);
  };
  const Tensor distances = abs(unsqueeze(from_centre(size) * side, 1) - from_centre(side) * shorter);
  const Tensor weights = relu(2 * std::max(shorter, side) - distances);
  return weights / sum(weights, 0, true);
}

Tensor rounded_to_bytes(const Tensor& x) { return floor(x * 255 + detail::kRoundingOffset) / 255; }

Tensor over_background(const Tensor& rgba, const std::string& background) {
  Tensor colours = slice(rgba, 1, 0, 3);
  if (background == "none") return colours;
  const Tensor opacity = slice(rgba, 1, 3, 4);
  return rounded_to_bytes(colours * opacity + (1 - opacity) * (detail::background_level(background) / 255.0));
}

Tensor resized_and_cropped(const Tensor& pixels, int64_t side) {
  const int64_t shorter = std::min(pixels.size(2), pixels.size(3));
  Tensor x = pixels;
  for (int axis = 0; axis < 2; ++axis) {
    const Tensor rows = reshape(x, {x.size(0) * x.size(1) * x.size(2), x.size(3)});
    x = transpose(reshape(matmul(rows, resampling_weights(x.size(3), shorter, side, x.device())),
                          {x.size(0), x.size(1), x.size(2), side}));
  }
  return rounded_to_bytes(x);
}

}  // namespace

Classifier::Classifier(const DatasetPtr& data, const ClassifierOptions& options) {
  const Shape shape = detail::checked_shape(data);
  build({options.model, data->classes(), shape[0], shape[1] * shape[2]}, options);
  initialize_from(data);
}

void Classifier::build(const Architecture& architecture, const ClassifierOptions& options) {
  const detail::ModelFamily& family = detail::family_of(architecture.model);
  architecture_ = architecture;
  if (family.takes_any_size) architecture_.pixels = 0;
  // The weights take stream 0 of a run's seed, and the Loader takes the next ones.
  network_ = family.build(architecture_, options, Rng(split_seed(options.seed, 0), options.device));
}

void Classifier::initialize_from(const DatasetPtr& data) {
  const Shape shape = detail::checked_shape(data);
  const nn::Module& module = network();
  const std::vector<Tensor> parameters = module.parameters();
  const Device device = parameters.empty() ? Device() : parameters.front().device();
  const auto [means, deviations] = detail::channel_statistics(*data);
  mean_ = means.to(device);
  std_ = deviations.to(device);
  image_shape_ = shape;
  class_names_ = data->class_names();
  set_preprocessing(data->preprocessing());
  if (!architecture_.model.empty()) return;
  // A user's network is a built-in model only if its type is exactly that: a subclass may compute anything.
  const auto family =
      std::ranges::find(detail::families(), std::type_index(typeid(module)), &detail::ModelFamily::type);
  architecture_ = family != detail::families().end() ? family->infer(state())
                                                     : Architecture{"", data->classes(), shape[0]};
}

Classifier Classifier::load(const std::filesystem::path& path, const ClassifierOptions& options) {
  Classifier result;
  detail::with_weights(path, [&](TensorFile& file) {
    const Architecture found = detail::architecture_of(file);
    result.build(found, options);
    result.set_preprocessing(detail::preprocessing_in(file.metadata));
    result.image_shape_ = detail::image_shape_in(file.metadata);
    result.mean_ = zeros({found.input_channels}, DType::float32, options.device);
    result.std_ = ones_like(result.mean_);
    result.assign(file);
    if (!file.tensors.contains(kMean) || !file.tensors.contains(kStd))
      refuse("it lacks {} or {}, the per-channel statistics for pixels from 0 to 1", kMean, kStd);
    std::istringstream names(file.metadata[kClassesKey]);
    for (std::string name; std::getline(names, name, '/');) result.class_names_.push_back(name);
    if (std::ssize(result.class_names_) != found.num_classes) result.class_names_.clear();
  });
  result.network().eval();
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
  const bool is_float = is_floating(images.dtype());
  Tensor pixels = is_float ? images.to(DType::float32) : images / 255;
  if (is_float && tachy::detail::Recorder::current() == nullptr && !all(isfinite(pixels)).item<bool>())
    refuse("the images hold NaN or infinity");
  if (has_alpha) pixels = over_background(pixels, preprocessing_->background);
  const int64_t side = preprocessing_->image_size;
  return side == 0 || (images.size(2) == side && images.size(3) == side) ? pixels
                                                                         : resized_and_cropped(pixels, side);
}

Tensor Classifier::operator()(const Tensor& images) const {
  return tachy::detail::as_floating(
      network_.forward((preprocess(images) - reshape(mean_, {-1, 1, 1})) / reshape(std_, {-1, 1, 1})));
}

NamedTensors Classifier::state() const {
  NamedTensors tensors = network().state();
  tensors.insert({{kMean, mean_}, {kStd, std_}});
  return tensors;
}

TensorFile Classifier::model() const {
  TensorFile file{state(), detail::metadata_of(preprocessing())};
  file.metadata.merge(detail::metadata_of(architecture_));
  if (image_shape_.rank() > 0)
    file.metadata[detail::kImageShapeKey] = fmt::format("{}", fmt::join(image_shape_, ","));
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
    assign(file);
    if (preprocessing_->image_size == 0) preprocessing_->image_size = image_size;
  });
}

void Classifier::assign(TensorFile file) const {
  NamedTensors& weights = file.tensors;
  NamedTensors targets = model().tensors;
  std::erase_if(targets, [&](const auto& entry) {
    const std::string& name = entry.first;
    return !weights.contains(name) &&
           (name == kMean || name == kStd || name.ends_with("num_batches_tracked"));
  });
  for (const char* name : {kMean, kStd}) {  // other programs often store them as [1, channels, 1, 1]
    if (weights.contains(name)) weights[name] = flatten(weights[name]);
  }
  detail::check_weights(file, targets, architecture_);
  if (weights.contains(kStd) && !all(weights[kStd] > 0).item<bool>()) refuse("'{}' must be above 0", kStd);
  assign_all(targets, weights);
}

}  // namespace tachy::vision
