#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/nn/image_layers.h>
#include <tachy/rl/policies/image_encoders.h>

namespace tachy::rl::detail {
namespace {

using tachy::detail::refuse;

/// The shortest side that the Nature CNN's three convolutions take.
constexpr int64_t kNatureSide = 36;

/// A batch of images as [batch, channels, height, width]. Of three axes, the channels are the first or the
/// last, whichever is shorter. Four are a stack of frames with their channels last.
Tensor channels_first(const Tensor& images) {
  if (images.rank() == 3) return unsqueeze(images, 1);
  if (images.rank() == 5) {
    return reshape(permute(images, {0, 1, 4, 2, 3}),
                   {images.size(0), images.size(1) * images.size(4), images.size(2), images.size(3)});
  }
  return images.size(1) <= images.size(3) ? images : permute(images, {0, 3, 1, 2});
}

/// "auto" takes only bytes for an image. A conv net that is named takes any box with the axes of one.
bool is_image(const Space& leaf, const std::string& encoder) {
  const std::vector<int64_t>& shape = leaf.shape();
  const bool has_channels = shape.size() == 3 || (shape.size() == 4 && shape[3] <= 4);
  if (encoder == "auto") return has_channels && leaf.kind() == Space::Kind::bytes;
  return encoder != "mlp" && (has_channels || shape.size() == 2);
}

/// Convolutions and one dense layer: the network of Mnih et al. 2015, that of IMPALA (Espeholt et al. 2018,
/// arXiv:1802.01561), or for an image that is too small for the first, two 3x3 convolutions.
class ConvEncoder : public nn::Module {
 public:
  ConvEncoder(const Space& leaf, const BackboneOptions& options, int64_t default_features, const Rng& rng)
      : is_impala_(options.encoder == "impala"),
        init_(options.init),
        gain_(options.init == nn::Init::orthogonal ? std::numbers::sqrt2 : 1),
        has_norms_(options.layer_norm) {
    const Tensor example = preprocess(leaf, zeros({1, leaf.size()}, DType::float32, rng.state().device()))[0];
    const Shape shape = channels_first(example).shape();
    channels_ = shape[1];
    if (is_impala_) {
      for (const int64_t channels : {16, 32, 32}) {
        for (int i = 0; i < 5; ++i) add_conv(channels, 3, 1, 1, rng);
      }
    } else if (std::min(shape[2], shape[3]) >= kNatureSide) {
      add_conv(32, 8, 4, 0, rng);
      add_conv(64, 4, 2, 0, rng);
      add_conv(64, 3, 1, 0, rng);
    } else if (options.encoder == "auto") {
      add_conv(16, 3, 1, 1, rng);
      add_conv(32, 3, 2, 1, rng);
    } else {
      refuse(
          "nature-cnn needs images of at least {0}x{0}, and these are {1}x{2}; use the encoder auto or "
          "impala",
          kNatureSide, shape[2], shape[3]);
    }
    const int64_t features = options.features_dim > 0 ? options.features_dim : default_features;
    const int64_t inputs = convolve(example).numel();
    require_memory(sizeof(float) * static_cast<double>(inputs) * static_cast<double>(features),
                   "the encoder's weights (features_dim)", rng.state().device());
    linear_ = add_module("linear", nn::Linear(inputs, features, rng, {.init = init_, .gain = gain_}));
    if (has_norms_) norm_ = add_module("norm", nn::LayerNorm(features));
  }

  Tensor operator()(const Tensor& images) const {
    const Tensor x = (*linear_)(flatten(convolve(images), 1));
    return relu(norm_ ? (*norm_)(x) : x);
  }

 private:
  void add_conv(int64_t channels, int64_t kernel, int64_t stride, int64_t padding, const Rng& rng) {
    const size_t number = convs_.size();
    // A gain above 1 would compound along IMPALA's residual branches.
    const nn::Conv2dOptions options{
        .stride = stride, .padding = padding, .init = init_, .gain = is_impala_ ? 1 : gain_};
    convs_.push_back(
        add_module(fmt::format("convs.{}", number),
                   nn::Conv2d(std::exchange(channels_, channels), channels, kernel, rng, options)));
    if (has_norms_) norms_.push_back(add_module(fmt::format("norms.{}", number), nn::GroupNorm(1, channels)));
  }

  Tensor conv(size_t number, const Tensor& x) const {
    return has_norms_ ? norms_[number](convs_[number](x)) : convs_[number](x);
  }

  Tensor convolve(const Tensor& images) const {
    Tensor x = channels_first(images);
    for (size_t i = 0; !is_impala_ && i < convs_.size(); ++i) x = relu(conv(i, x));
    for (size_t i = 0; is_impala_ && i < convs_.size(); i += 5) {
      x = max_pool2d(conv(i, x), 3, {.stride = 2, .padding = 1});
      for (const size_t block : {i + 1, i + 3}) x = x + conv(block + 1, relu(conv(block, relu(x))));
    }
    return is_impala_ ? relu(x) : x;
  }

  bool is_impala_;
  nn::Init init_;
  double gain_;
  bool has_norms_;
  /// Those of the latest convolution's output.
  int64_t channels_ = 0;
  std::vector<nn::Conv2d> convs_;
  std::vector<nn::GroupNorm> norms_;
  std::optional<nn::Linear> linear_;
  std::optional<nn::LayerNorm> norm_;
};

/// A conv net for each leaf that is an image, named by the leaf's position.
class ConvEncoders : public nn::Module {
 public:
  ConvEncoders(const Space& observations, const BackboneOptions& options, const Rng& rng) {
    const std::vector<Space::Leaf> leaves = observations.leaves();
    const int64_t features = leaves.size() == 1 && options.encoder != "impala" ? 512 : 256;
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (is_image(leaves[i].space, options.encoder))
        nets_.emplace(i, add_module(std::to_string(i), ConvEncoder(leaves[i].space, options, features, rng)));
    }
  }

  bool empty() const { return nets_.empty(); }

  Tensor operator()(std::vector<Tensor> leaves) const {
    for (const auto& [i, net] : nets_) leaves[i] = net(leaves[i]);
    return Encoder::joined(leaves);
  }

 private:
  std::map<size_t, ConvEncoder> nets_;
};

}  // namespace

std::optional<Encoder> image_encoder(const Space& observations, const BackboneOptions& options,
                                     const Rng& rng) {
  const auto nets = std::make_shared<ConvEncoders>(observations, options, rng);
  if (!nets->empty())
    return Encoder(nets, [nets](const Space&, const std::vector<Tensor>& leaves) { return (*nets)(leaves); });
  if (options.encoder != "auto" && options.encoder != "mlp")
    refuse("the encoder {} needs an image, and the observations are {}", options.encoder,
           to_string(observations));
  if (options.features_dim > 0)
    refuse("features_dim is for a conv net, and the observations {} get none", to_string(observations));
  return std::nullopt;
}

}  // namespace tachy::rl::detail
