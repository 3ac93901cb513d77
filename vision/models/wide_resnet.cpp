#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/wide_resnet.h>

namespace tachy::vision {
namespace {

constexpr int64_t kStemChannels = 16;

const WideResNetOptions& checked(const WideResNetOptions& options, const Rng& rng) {
  detail::check_size(options, rng.state().device());
  return options;
}

/// Without a bias, and with a variance of 2 over the fan-out.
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

}  // namespace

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
    : conv1_(add_module(
          "conv1", convolution(checked(options, rng).input_channels, kStemChannels, 3, 1, options, rng))),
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
