#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/nn/layers.h>

namespace tachy::nn {

using detail::refuse;

namespace {

constexpr std::array kActivationNames{"relu", "tanh", "elu", "gelu", "leaky_relu", "sigmoid", "silu"};

/// The initial weight of a norm along the last axis.
Tensor norm_weight(std::string_view layer, int64_t size, double epsilon) {
  if (size < 1 || !(epsilon > 0))
    refuse("{}: the size and epsilon must be above 0, not {} and {}", layer, size, epsilon);
  return ones({size});
}

}  // namespace

Activation parse_activation(std::string_view name) {
  return static_cast<Activation>(
      detail::index_of_name("activation", name, {kActivationNames.begin(), kActivationNames.end()}));
}

std::string_view to_string(Activation activation) {
  return kActivationNames.at(static_cast<size_t>(activation));
}

Tensor activate(const Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::relu: return relu(x);
    case Activation::tanh: return tanh(x);
    case Activation::elu: return elu(x);
    case Activation::gelu: return gelu(x);
    case Activation::leaky_relu: return leaky_relu(x);
    case Activation::sigmoid: return sigmoid(x);
    case Activation::silu: return silu(x);
  }
  refuse("activate: there is no activation number {}", static_cast<int>(activation));
}

Linear::Linear(int64_t inputs, int64_t outputs, const Rng& rng, const LinearOptions& options) {
  if (inputs < 1 || outputs < 1)
    refuse("Linear: the sizes must be at least 1, not {} and {}", inputs, outputs);
  const Shape shape{outputs, inputs};
  weight_ = add_parameter("weight", initial_weights(shape, options.init, rng, options.gain));
  if (options.bias) bias_ = add_parameter("bias", initial_bias(shape, options.init, rng));
}

Tensor Linear::operator()(const Tensor& x) const {
  if (x.rank() == 0 || x.size(-1) != weight_.size(-1)) {
    refuse("Linear: the last size of the input must be {}: input {} and weight {}", weight_.size(-1),
           to_string(x.shape()), to_string(weight_.shape()));
  }
  const Tensor product = matmul(x, transpose(weight_));
  return bias_.defined() ? product + bias_ : product;
}

Mlp::Mlp(const std::vector<int64_t>& sizes, Activation activation, const Rng& rng, Init init)
    : activation_(activation) {
  if (sizes.size() < 2) refuse("Mlp: needs the sizes of the input and the output, at least");
  double weights = 0;
  for (size_t i = 1; i < sizes.size(); ++i)
    weights += static_cast<double>(sizes[i - 1]) * static_cast<double>(sizes[i]);
  require_memory(weights * sizeof(float), "the network's weights", rng.state().device());
  for (size_t i = 1; i < sizes.size(); ++i) {
    const double gain = init == Init::orthogonal && i + 1 < sizes.size() ? std::numbers::sqrt2 : 1;
    layers_.push_back(add_module(fmt::format("layers.{}", i - 1),
                                 Linear(sizes[i - 1], sizes[i], rng, {.init = init, .gain = gain})));
  }
}

Tensor Mlp::operator()(const Tensor& x) const {
  Tensor hidden = x;
  for (size_t i = 0; i + 1 < layers_.size(); ++i) hidden = activate(layers_[i](hidden), activation_);
  return layers_.at(layers_.size() - 1)(hidden);
}

LayerNorm::LayerNorm(int64_t size, double epsilon) : epsilon_(epsilon) {
  weight_ = add_parameter("weight", norm_weight("LayerNorm", size, epsilon));
  bias_ = add_parameter("bias", zeros({size}));
}

Tensor LayerNorm::operator()(const Tensor& x) const { return layer_norm(x, weight_, bias_, epsilon_); }

RmsNorm::RmsNorm(int64_t size, double epsilon) : epsilon_(epsilon) {
  weight_ = add_parameter("weight", norm_weight("RmsNorm", size, epsilon));
}

Tensor RmsNorm::operator()(const Tensor& x) const { return rms_norm(x, weight_, epsilon_); }

Dropout::Dropout(double probability, const Rng& rng) : probability_(probability), rng_(rng.split()) {
  if (!(probability >= 0 && probability < 1))
    refuse("Dropout: the probability must be at least 0 and below 1, not {}", probability);
  detail::impl_of(rng_.state()).is_parameter = true;  // so that add_buffer() does not copy it
  add_buffer("rng", rng_.state());
}

Tensor Dropout::operator()(const Tensor& x) const {
  if (probability_ == 0 || !training()) return x;
  return x * rng_.bernoulli(x.shape(), 1 - probability_) * (1 / (1 - probability_));
}

}  // namespace tachy::nn
