#pragma once

#include <optional>
#include <vector>

#include <tachy/nn/image_layers.h>
#include <tachy/nn/layers.h>

namespace tachy::vision {

struct WideResNetOptions {
  /// The depth must be 6n + 4, for n blocks in each of the three groups.
  int64_t depth = 16;
  /// The widening factor: the groups have 16, 32 and 64 times this many channels.
  int64_t width = 4;
  int64_t classes = 10;
  int64_t input_channels = 3;
  /// The probability of the dropout between the two convolutions of a block.
  double dropout = 0;
  /// Used by each convolution that supports it; the others choose automatically.
  ConvAlgorithm conv_algorithm = ConvAlgorithm::automatic;
  ImageLayout layout = ImageLayout::automatic;
};

/// The Wide Residual Network of Zagoruyko and Komodakis (2016, arXiv:1605.07146), for images of any size. Its
/// tensors have the names of the usual PyTorch version, such as "block1.layer.0.conv1.weight".
class WideResNet : public nn::Module {
 public:
  WideResNet(const WideResNetOptions& options, const Rng& rng);

  /// Maps normalised images to logits.
  Tensor operator()(const Tensor& images) const;

 private:
  class Block : public nn::Module {
   public:
    Block(int64_t inputs, int64_t outputs, int64_t stride, const WideResNetOptions& options, const Rng& rng);
    Tensor operator()(const Tensor& x) const;

   private:
    nn::BatchNorm bn1_;
    nn::Conv2d conv1_;
    nn::BatchNorm bn2_;
    nn::Conv2d conv2_;
    std::optional<nn::Conv2d> shortcut_;
    std::optional<nn::Dropout> dropout_;
  };

  std::vector<Block> add_blocks(const WideResNetOptions& options, const Rng& rng);

  nn::Conv2d conv1_;
  std::vector<Block> blocks_;
  nn::BatchNorm bn1_;
  nn::Linear fc_;
};

}  // namespace tachy::vision
