#include <cmath>
#include <regex>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/wide_resnet.h>

namespace tachy::vision {
namespace {

using tachy::detail::refuse;

constexpr int64_t kStemChannels = 16;

double convolution_weights(const WideResNetOptions& options) {
  const double convolutions = static_cast<double>(options.depth - 4) / 3;
  const double channel_pairs = std::pow(16.0 * static_cast<double>(options.width), 2) * (1 + 4 + 16);
  return 9 * convolutions * channel_pairs;
}

/// Throws unless the depth and the width are valid, and the weights fit in memory.
const WideResNetOptions& checked(const WideResNetOptions& options, Device device) {
  if (options.depth < 10 || options.depth % 6 != 4)
    refuse("a Wide ResNet's depth must be 6n + 4, such as 16 or 28, not {}", options.depth);
  if (options.width < 1) refuse("a Wide ResNet's width must be at least 1, not {}", options.width);
  require_memory(convolution_weights(options) * sizeof(float), "a Wide ResNet of this depth and width",
                 device);
  return options;
}

/// A convolution without a bias, with He initialisation by fan-out.
nn::Conv2d convolution(int64_t inputs, int64_t outputs, int64_t side, int64_t stride,
                       const WideResNetOptions& options, const Rng& rng) {
  ConvAlgorithms algorithms = options.conv_algorithm;
  algorithms.where_it_fits = true;
  return {inputs,
          outputs,
          side,
          rng,
          {.stride = stride,
           .padding = side / 2,
           .algorithms = algorithms,
           .layout = options.layout,
           .bias = false,
           .init = nn::Init::he,
           .gain = std::sqrt(static_cast<double>(inputs) / static_cast<double>(outputs))}};
}

/// The depth and the width in a name such as "wrn-16-4"; nothing for a name of another form.
std::optional<WideResNetOptions> parse_wrn_name(const std::string& name) {
  std::smatch parts;
  if (name.size() > 20 ||
      !std::regex_match(name, parts, std::regex(R"(wrn-(\d{1,6})-(\d{1,6}))", std::regex::icase)))
    return std::nullopt;
  return checked({.depth = std::stoll(parts[1]), .width = std::stoll(parts[2])}, Device());
}

detail::Network build_wide_resnet(const Architecture& net, const ClassifierOptions& options, const Rng& rng) {
  const WideResNetOptions size = parse_wrn_name(net.model).value();
  return detail::Network(WideResNet({size.depth, size.width, net.num_classes, net.input_channels,
                                     options.dropout, options.conv_algorithm, options.layout},
                                    rng));
}

detail::ModelSize wide_resnet_size(const Architecture& net) {
  const WideResNetOptions options = parse_wrn_name(net.model).value();
  const auto width = static_cast<double>(options.width);
  // Each convolution's output is saved, and halves in size with each group. One gradient is also live.
  const double convolutions = static_cast<double>(options.depth - 4) / 3;
  return {convolution_weights(options) + 64 * width * static_cast<double>(net.num_classes),
          16 * static_cast<double>(net.pixels) * (1 + width * (1.75 * convolutions + 1))};
}

Architecture infer_wide_resnet(const NamedTensors& weights) {
  int64_t blocks = 1;
  while (weights.contains(fmt::format("block1.layer.{}.conv1.weight", blocks))) ++blocks;
  const int64_t width = std::max<int64_t>(weights.at("block1.layer.0.conv1.weight").size(0) / 16, 1);
  return {fmt::format("wrn-{}-{}", 6 * blocks + 4, width), weights.at("fc.weight").size(0),
          weights.at("conv1.weight").size(1)};
}

}  // namespace

detail::ModelFamily detail::wide_resnet_family() {
  return {.pattern = "wrn-DEPTH-WIDTH",
          .examples = {"wrn-16-4", "wrn-16-8", "wrn-28-10", "wrn-40-2"},
          .type = typeid(WideResNet),
          .has_name = [](const std::string& name) { return parse_wrn_name(name).has_value(); },
          .build = build_wide_resnet,
          .size = wide_resnet_size,
          .key_tensors = {{"conv1.weight", 4}, {"block1.layer.0.conv1.weight", 4}, {"fc.weight", 2}},
          .infer = infer_wide_resnet,
          .flops_per_image = std::numeric_limits<double>::infinity(),  // always enough for a GPU
          .takes_any_size = true,
          .augment = true};
}

WideResNet::Block::Block(int64_t inputs, int64_t outputs, int64_t stride, const WideResNetOptions& options,
                         const Rng& rng)
    : bn1_(add_module("bn1", nn::BatchNorm(inputs))),
      conv1_(add_module("conv1", convolution(inputs, outputs, 3, stride, options, rng))),
      bn2_(add_module("bn2", nn::BatchNorm(outputs))),
      conv2_(add_module("conv2", convolution(outputs, outputs, 3, 1, options, rng))) {
  if (inputs != outputs)
    shortcut_ = add_module("convShortcut", convolution(inputs, outputs, 1, stride, options, rng));
  if (options.dropout != 0) dropout_ = add_module("dropout", nn::Dropout(options.dropout, rng));
}

Tensor WideResNet::Block::operator()(const Tensor& x) const {
  const Tensor activated = relu(bn1_(x));
  const Tensor hidden = relu(bn2_(conv1_(activated)));
  const Tensor residual = conv2_(dropout_ ? (*dropout_)(hidden) : hidden);
  return residual + (shortcut_ ? (*shortcut_)(activated) : x);
}

WideResNet::WideResNet(const WideResNetOptions& options, const Rng& rng)
    : conv1_(add_module("conv1", convolution(checked(options, rng.state().device()).input_channels,
                                             kStemChannels, 3, 1, options, rng))),
      blocks_(add_blocks(options, rng)),
      bn1_(add_module("bn1", nn::BatchNorm(64 * options.width))),
      fc_(add_module("fc", nn::Linear(64 * options.width, options.classes, rng))) {
  fc_.bias().assign(0);
}

std::vector<WideResNet::Block> WideResNet::add_blocks(const WideResNetOptions& options, const Rng& rng) {
  std::vector<Block> blocks;
  int64_t inputs = kStemChannels;
  for (int group = 0; group < 3; ++group) {
    const int64_t outputs = (16 << group) * options.width;
    for (int64_t i = 0; i < (options.depth - 4) / 6; ++i, inputs = outputs) {
      const int64_t stride = group > 0 && i == 0 ? 2 : 1;
      blocks.push_back(add_module(fmt::format("block{}.layer.{}", group + 1, i),
                                  Block(inputs, outputs, stride, options, rng)));
    }
  }
  return blocks;
}

Tensor WideResNet::operator()(const Tensor& images) const {
  Tensor x = conv1_(images);
  for (const Block& block : blocks_) x = block(x);
  return fc_(global_avg_pool2d(relu(bn1_(x))));
}

}  // namespace tachy::vision
