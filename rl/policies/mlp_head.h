#pragma once

#include <tachy/nn/image_layers.h>
#include <tachy/rl/network.h>

namespace tachy::rl::detail {

/// The default head. Without any of its options, it has the tensors of an nn::Mlp.
class MlpHead : public nn::Module {
 public:
  MlpHead(int64_t inputs, int64_t outputs, const MlpOptions& options, const Rng& rng);

  Tensor operator()(const Tensor& input) const;
  const MlpOptions& options() const { return options_; }

  /// For state-dependent exploration (Raffin et al. 2020, arXiv:2005.05719): the shape of one environment's
  /// matrix of standard normal numbers.
  Shape sde_shape() const { return log_std_.shape(); }
  /// The noise for each row of `input` and its matrix, divided by its standard deviation.
  Tensor sde_noise(const Tensor& input, const Tensor& matrices) const;

 private:
  /// The input of the last layer.
  Tensor hidden(const Tensor& input) const;
  Tensor sde_variance(const Tensor& latent) const;

  MlpOptions options_;
  std::vector<nn::Linear> layers_;
  std::vector<nn::LayerNorm> norms_;
  std::vector<nn::BatchRenorm> renorms_;
  std::unique_ptr<MlpHead> value_;
  Tensor log_std_;
};

/// The options that make `head` again; none if it is neither an MlpHead nor an nn::Mlp.
std::optional<MlpOptions> options_of(const nn::Module& head);
bool uses_sde(const Network& network);

}  // namespace tachy::rl::detail
