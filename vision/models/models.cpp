#include <cmath>
#include <regex>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/models/models.h>

namespace tachy::vision::detail {

using tachy::detail::refuse;

namespace {

constexpr int64_t kMlpWidths[] = {512, 256};

double convolution_weights(const WideResNetOptions& options) {
  const double convolutions = static_cast<double>(options.depth - 4) / 3;
  const double channel_pairs = std::pow(16.0 * static_cast<double>(options.width), 2) * (1 + 4 + 16);
  return 9 * convolutions * channel_pairs;
}

}  // namespace

PixelMlp::PixelMlp(int64_t pixels, int64_t classes, double dropout, const Rng& rng)
    : dropout_(add_module("dropout", nn::Dropout(dropout, rng))) {
  int64_t inputs = pixels;
  for (const int64_t outputs : {kMlpWidths[0], kMlpWidths[1], classes}) {
    layers_.push_back(add_module(fmt::format("layers.{}", layers_.size()), nn::Linear(inputs, outputs, rng)));
    inputs = outputs;
  }
}

Tensor PixelMlp::operator()(const Tensor& images) const {
  Tensor x = flatten(images, 1);
  if (const int64_t pixels = layers_.front().weight().size(1); x.size(1) != pixels)
    refuse("this mlp takes images of {} values, not {}", pixels, to_string(images[0].shape()));
  for (const nn::Linear& layer : layers_) x = &layer == &layers_.back() ? layer(x) : dropout_(relu(layer(x)));
  return x;
}

void check_size(const WideResNetOptions& options, Device device) {
  if (options.depth < 10 || options.depth % 6 != 4)
    refuse("a Wide ResNet's depth must be 6n + 4, such as 16 or 28, not {}", options.depth);
  if (options.width < 1) refuse("a Wide ResNet's width must be at least 1, not {}", options.width);
  require_memory(convolution_weights(options) * sizeof(float), "a Wide ResNet of this depth and width",
                 device);
}

std::optional<WideResNetOptions> parse_model(const std::string& name) {
  if (name == "mlp") return std::nullopt;
  std::smatch parts;
  if (name.size() > 20 ||
      !std::regex_match(name, parts, std::regex(R"(wrn-(\d{1,6})-(\d{1,6}))", std::regex::icase))) {
    refuse("unknown model '{}'{} (known: mlp, and wrn-DEPTH-WIDTH)", name,
           tachy::detail::suggestion(name, {"mlp", "wrn-16-4", "wrn-16-8", "wrn-28-10", "wrn-40-2"}));
  }
  const WideResNetOptions options{.depth = std::stoll(parts[1]), .width = std::stoll(parts[2])};
  check_size(options, Device());
  return options;
}

TrainingMemory training_memory(const std::string& model, const Shape& image_shape, int64_t classes,
                               int64_t batch_size) {
  const double area = static_cast<double>(image_shape[1]) * static_cast<double>(image_shape[2]);
  const double pixels = static_cast<double>(image_shape[0]) * area;
  const auto logits = static_cast<double>(classes);
  double weights = (pixels + kMlpWidths[1]) * kMlpWidths[0] + kMlpWidths[1] * logits;
  double of_an_image = 2 * (kMlpWidths[0] + kMlpWidths[1]);
  if (const std::optional<WideResNetOptions> wide = parse_model(model)) {
    const auto width = static_cast<double>(wide->width);
    weights = convolution_weights(*wide) + 64 * width * logits;
    // Each convolution's output is kept, and is half as large in each group. One gradient lives beside them.
    const double convolutions = static_cast<double>(wide->depth - 4) / 3;
    of_an_image = 16 * area * (1 + width * (1.75 * convolutions + 1));
  }
  return {3 * weights * sizeof(float),
          static_cast<double>(batch_size) * (3 * pixels + of_an_image + 2 * logits) * sizeof(float)};
}

experiment::Settings metadata_of(Preprocessing preprocessing) {
  experiment::OptionSet set;
  preprocessing.declare(set);
  return set.settings();
}

Preprocessing preprocessing_in(const experiment::Settings& metadata) {
  Preprocessing preprocessing;
  experiment::OptionSet set;
  preprocessing.declare(set);
  // A run's model of format 1 has only the size.
  if (metadata.contains("image_size")) preprocessing = {.background = "none", .orientation = "exif"};
  for (const experiment::OptionSet::Option& option : set.options()) {
    if (metadata.contains(option.name)) option.parse(metadata.at(option.name));
  }
  return preprocessing;
}

Architecture architecture_of(const NamedTensors& weights) {
  const auto has = [&](const std::string& name, int rank) {
    return weights.contains(name) && weights.at(name).rank() == rank && weights.at(name).numel() > 0;
  };
  if (has("conv1.weight", 4) && has("fc.weight", 2)) {
    int64_t blocks = 0;
    while (has(fmt::format("block1.layer.{}.conv1.weight", blocks), 4)) ++blocks;
    const Tensor& last = weights.at("fc.weight");
    return {fmt::format("wrn-{}-{}", 6 * blocks + 4, last.size(1) / 64), weights.at("conv1.weight").size(1),
            last.size(0)};
  }
  if (has("layers.0.weight", 2) && has("layers.2.weight", 2))
    return {"mlp", weights.at("layers.0.weight").size(1), weights.at("layers.2.weight").size(0)};
  refuse("they are not those of a Wide ResNet or of the mlp for images");
}

Architecture architecture_in(const std::filesystem::path& path) {
  Architecture found{};
  with_weights(path, [&](const TensorFile& file) { found = architecture_of(file.tensors); });
  return found;
}

void with_weights(const std::filesystem::path& path, const std::function<void(TensorFile&)>& use) {
  const std::filesystem::path file = experiment::detail::model_path(path);
  TensorFile contents = experiment::detail::read_weights(file);
  // PyTorch's DataParallel and torch.compile put these before every name, in either order.
  for (const char* prefix : {"_orig_mod.", "module.", "_orig_mod."}) {
    for (const auto& [name, tensor] : under_prefix(prefix, contents.tensors)) {
      contents.tensors.erase(prefix + name);
      contents.tensors[name] = tensor;
    }
  }
  try {
    if (const std::string name = experiment::detail::first_not_finite(contents.tensors); !name.empty())
      refuse("the tensor '{}' holds NaN or infinity", name);
    use(contents);
  } catch (const InputError& error) {
    refuse("cannot use the weights in {}: {}", file.string(), error.what());
  }
}

}  // namespace tachy::vision::detail
