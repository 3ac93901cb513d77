#include <numbers>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/policies/mlp_head.h>

namespace tachy::rl {
namespace detail {

MlpHead::MlpHead(int64_t inputs, int64_t outputs, const MlpOptions& options, const Rng& rng)
    : options_(options) {
  std::vector<int64_t> sizes = options.net_arch;
  sizes.insert(sizes.begin(), inputs);
  sizes.push_back(options.use_sde ? outputs / 2 : outputs);
  double weights = 0;
  for (size_t i = 1; i < sizes.size(); ++i)
    weights += static_cast<double>(sizes[i - 1]) * static_cast<double>(sizes[i]);
  require_memory(weights * sizeof(float), "the network's weights", rng.state().device());

  for (size_t i = 0; i + 1 < sizes.size(); ++i) {
    const bool is_hidden = i + 2 < sizes.size();
    const double gain = options.init == nn::Init::orthogonal && is_hidden ? std::numbers::sqrt2 : 1;
    if (options.batch_renorm) {
      const nn::BatchRenormOptions renorm{.momentum = options.renorm_momentum,
                                          .warmup_steps = options.renorm_warmup_steps};
      renorms_.push_back(add_module(fmt::format("renorms.{}", i), nn::BatchRenorm(sizes[i], renorm)));
    }
    layers_.push_back(
        add_module(fmt::format("layers.{}", i),
                   nn::Linear(sizes[i], sizes[i + 1], rng, {.init = options.init, .gain = gain})));
    if (options.layer_norm && is_hidden)
      norms_.push_back(add_module(fmt::format("norms.{}", i), nn::LayerNorm(sizes[i + 1])));
  }
  const Tensor& last = layers_.back().weight();
  last.assign(options.output_gain * last);
  if (options.use_sde)
    log_std_ = add_parameter("log_std", full({last.size(1), last.size(0)}, options.log_std_init));
  if (options.value_outputs == 0) return;
  if (outputs % options.value_outputs != 0)
    tachy::detail::refuse("value_outputs ({}) must divide a network's outputs ({})", options.value_outputs,
                          outputs);
  MlpOptions stream = options;
  stream.value_outputs = 0;
  value_ =
      std::make_unique<MlpHead>(add_module("value", MlpHead(inputs, options.value_outputs, stream, rng)));
}

Tensor MlpHead::hidden(const Tensor& input) const {
  Tensor x = flatten(input, 1);
  for (size_t i = 0;; ++i) {
    if (options_.batch_renorm) x = renorms_[i](x);
    if (i + 1 == layers_.size()) return x;
    x = layers_[i](x);
    x = nn::activate(options_.layer_norm ? norms_[i](x) : x, options_.activation);
  }
}

Tensor MlpHead::operator()(const Tensor& input) const {
  const Tensor latent = hidden(input);
  Tensor outputs = layers_.back()(latent);
  if (options_.use_sde) {
    const Tensor variance = sde_variance(options_.sde_learns_features ? latent : detach(latent));
    return concatenate({outputs, 0.5 * log(variance)}, 1);
  }
  if (!value_) return outputs;
  // Duelling (Wang et al. 2015, arXiv:1511.06581).
  const int64_t each = options_.value_outputs;
  const Tensor advantages = reshape(outputs, {outputs.size(0), outputs.size(1) / each, each});
  return flatten(unsqueeze((*value_)(input), 1) + advantages - mean(advantages, 1, true), 1);
}

Tensor MlpHead::sde_variance(const Tensor& latent) const {
  return matmul(square(latent), exp(2 * log_std_)) + 1e-6;
}

Tensor MlpHead::sde_noise(const Tensor& input, const Tensor& matrices) const {
  const Tensor latent = hidden(input);
  return sum(unsqueeze(latent, 2) * exp(log_std_) * matrices, 1) * rsqrt(sde_variance(latent));
}

std::optional<MlpOptions> options_of(const nn::Module& head) {
  if (const auto* own = dynamic_cast<const MlpHead*>(&head)) return own->options();
  if (typeid(head) != typeid(nn::Mlp)) return std::nullopt;
  const auto& mlp = static_cast<const nn::Mlp&>(head);
  MlpOptions options{.activation = mlp.activation()};
  for (size_t i = 1; i < mlp.layers().size(); ++i)
    options.net_arch.push_back(mlp.layers()[i].weight().size(1));
  return options;
}

bool uses_sde(const Network& network) {
  const auto* head = dynamic_cast<const MlpHead*>(&network.head());
  return head != nullptr && head->options().use_sde;
}

}  // namespace detail

NetworkMaker mlp_maker(const MlpOptions& options) {
  return [options](const NetworkSpec& spec, const Rng& rng) {
    return detail::MlpHead(spec.inputs(), spec.outputs, options, rng);
  };
}

NetworkMaker mlp_maker(std::vector<int64_t> widths, nn::Activation activation, nn::Init init,
                       double output_gain) {
  return mlp_maker(
      {.net_arch = std::move(widths), .activation = activation, .init = init, .output_gain = output_gain});
}

}  // namespace tachy::rl
