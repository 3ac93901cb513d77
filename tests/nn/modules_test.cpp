#include <cmath>
#include <utility>

#include <tachy/core/safetensors.h>
#include <tachy/nn/image_layers.h>
#include <tachy/nn/layers.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

struct Net : nn::Module {
  explicit Net(const Rng& rng)
      : body(add_module("body", nn::Mlp({3, 4, 2}, nn::Activation::relu, rng))),
        dropout(add_module("dropout", nn::Dropout(0.25, rng))),
        scale(add_parameter("scale", ones({2}))),
        calls(add_buffer("calls", zeros({}, DType::int64))) {}

  using Module::add_parameter;

  nn::Mlp body;
  nn::Dropout dropout;
  Tensor scale;
  Tensor calls;
};

TEST_CASE("a module names its parts by path, and keeps them when it is moved") {
  Net first(Rng(0));
  const Net net = std::move(first);
  std::string names;
  for (const auto& [name, tensor] : net.state()) names += name + " ";
  CHECK(names ==
        "body.layers.0.bias body.layers.0.weight body.layers.1.bias body.layers.1.weight calls dropout.rng "
        "scale ");
  CHECK(net.named_parameters().size() == 5);
  CHECK(net.parameter_count() == 16 + 10 + 2);
  net.eval();
  CHECK(!net.dropout.training());
}

TEST_CASE("a module's members can be chosen at run time") {
  nn::Module parent;
  nn::RmsNorm norm(2);
  parent.add_member({"z", nn::make_parameter(ones({3})), true});
  parent.add_member({.name = "norm", .child = &norm});
  CHECK(parent.tensors().back().name == "norm.weight");
  CHECK(parent.parameter_count() == 5);
  CHECK_ERROR(norm.add_member({.name = "parent", .child = &parent}), "contains its parent");
  parent.set_members({{"norm", nn::make_buffer(arange(2))}});
  CHECK(parent.parameter_count() == 0);
  CHECK(parent.state().at("norm").dtype() == DType::int64);
}

TEST_CASE("a shared parameter is trained once, and a name is used once") {
  Net net(Rng(0));
  net.add_parameter("tied", net.scale);
  CHECK(net.parameters().size() == 5);
  CHECK_ERROR(net.add_parameter("scale", ones({})), "'scale' is empty or taken");
  CHECK_ERROR(net.add_parameter("body.layers.1.bias", ones({})), "is empty or taken");
  CHECK_NOTHROW(net.add_parameter("body.layers.2.bias", ones({})));
  CHECK_ERROR(net.add_parameter("count", arange(2)), "floating-point");
  CHECK_ERROR(net.scale += 1, "p.assign(p + x)");
}

TEST_CASE("loaded state brings the weights and the stream of dropout") {
  const Net source(Rng(0));
  const Net copy(Rng(1));
  copy.load_state(source.state());
  const Tensor x = ones({50, 3});
  CHECK(identical(copy.dropout(copy.body(x)), source.dropout(source.body(x))));
}

TEST_CASE("dropout keeps the mean") {
  const Tensor kept = nn::Dropout(0.25, Rng(0))(ones({100'000}));
  check_close(stack({mean(kept), mean(kept == 0), max(kept)}), {1, 0.25, 4.0 / 3}, 0.005);
}

TEST_CASE("layers and their gradients agree with PyTorch") {
  const NamedTensors file = load_safetensors(golden("nn.safetensors")).tensors;
  const nn::LayerNorm norm(5);
  norm.load_state(under_prefix("norm.", file));
  const Tensor& x = file.at("x");
  for (const char* name : {"relu", "tanh", "elu", "gelu", "leaky_relu", "sigmoid", "silu"}) {
    const std::string activation = name;
    CAPTURE(activation);
    const nn::Mlp net({4, 6, 5}, nn::parse_activation(activation), Rng(0));
    net.load_state(under_prefix("mlp.", file));
    const Tensor y = norm(net(x));
    check_close(y, file.at(activation + ".y"), 1e-5);
    check_close(grad(sum(square(y)), x), file.at(activation + ".slope"), 1e-4);
  }
}

TEST_CASE("layer norm's kernels give the first and second derivatives of its plain form in float64") {
  on_each_instruction_set([] {
    for (const Shape& shape : {Shape(2, 1), Shape(3, 5, 7), Shape(9, 64), Shape(130, 301)}) {
      const auto derivatives = [&](DType dtype) {
        const Rng rng(1);
        const nn::LayerNorm norm(shape[-1], 0.1);
        for (const Tensor& parameter : norm.parameters()) parameter.assign(rng.normal(parameter.shape()));
        norm.to(dtype);
        std::vector<Tensor> inputs = norm.parameters();
        inputs.push_back(detach((3 + rng.normal(shape)).to(dtype)));
        const Tensor y = norm(inputs.back());
        std::vector<Tensor> found = grad(mean(sin(y)), inputs);
        const std::vector<Tensor> second = grad(sum(square(found[0])) + sum(square(found[2])), inputs);
        found.insert(found.end(), second.begin(), second.end());
        found.push_back(y);
        return found;
      };
      const std::vector<Tensor> fused = derivatives(DType::float32);
      const std::vector<Tensor> plain = derivatives(DType::float64);
      for (size_t i = 0; i < fused.size(); ++i) {
        const Tensor scale = max(abs(plain[i])) + 1e-3 / static_cast<double>(shape.numel());
        check_close(fused[i] / scale, plain[i] / scale, 1e-4);
      }
    }
  });
}

/// Compares a norm layer on `x`, and the gradients of sum(sin(y)), with a loop in float64. The statistics are
/// over `run` consecutive elements, and each weight serves `repeats` consecutive elements.
template <class Layer>
void check_norm_layer(const Layer& layer, const Tensor& x, size_t run, size_t repeats, bool centres) {
  const Rng rng(2);
  std::vector<Tensor> inputs = layer.parameters();
  for (const Tensor& parameter : inputs) parameter.assign(rng.normal(parameter.shape()));
  inputs.push_back(x);
  std::vector<std::vector<double>> values(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[i] = inputs[i].to_vector<double>();
  const auto by_loop = [&] {
    std::vector<double> y = values.back();
    for (size_t first = 0; first < y.size(); first += run) {
      double centre = 0;
      double spread = 0;
      for (size_t i = first; i < first + run && centres; ++i) centre += y[i] / static_cast<double>(run);
      for (size_t i = first; i < first + run; ++i)
        spread += std::pow(y[i] - centre, 2) / static_cast<double>(run);
      for (size_t i = first; i < first + run; ++i) {
        const size_t at = i / repeats % values[0].size();
        y[i] = (y[i] - centre) / std::sqrt(spread + 0.1) * values[0][at] + (centres ? values[1][at] : 0);
      }
    }
    return y;
  };
  const auto loss_with = [&](double& value, double step) {
    const double before = std::exchange(value, value + step);
    double loss = 0;
    for (const double y : by_loop()) loss += std::sin(y);
    value = before;
    return loss;
  };
  check_close(flatten(layer(x)), by_loop(), 1e-5);
  const std::vector<Tensor> gradients = grad(sum(sin(layer(x))), inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<double> slopes;
    for (double& value : values[i])
      slopes.push_back((loss_with(value, 1e-5) - loss_with(value, -1e-5)) / 2e-5);
    check_close(flatten(gradients[i]), slopes, 1e-4);
  }
}

TEST_CASE("the norm layers and their gradients agree with loops") {
  const Tensor x = detach(1 + Rng(1).normal({2, 6, 3, 5}));
  for (const Tensor& input : {x, detach(x.to(DType::float64)), detach(transpose(clone(transpose(x))))}) {
    check_norm_layer(nn::LayerNorm(5, 0.1), input, 5, 1, true);
    check_norm_layer(nn::RmsNorm(5, 0.1), input, 5, 1, false);
    for (const int64_t groups : {1, 3, 6})
      check_norm_layer(nn::GroupNorm(groups, 6, 0.1), input, 90 / groups, 15, true);
  }
}

TEST_CASE("RmsNorm and GroupNorm start as PyTorch's do, and keep bfloat16") {
  const nn::RmsNorm rms(2);
  const nn::GroupNorm group(1, 2);
  CHECK(identical(rms.state(), NamedTensors{{"weight", ones({2})}}));
  CHECK(identical(group.state(), NamedTensors{{"weight", ones({2})}, {"bias", zeros({2})}}));
  rms.to(DType::bfloat16);
  group.to(DType::bfloat16);
  const Tensor x = Tensor::from({-3, 3}, {1, 2}, DType::bfloat16);
  for (const Tensor& y : {rms(x), group(x)}) CHECK(identical(y, sign(x)));
}

TEST_CASE("initialisers have the right bounds and variances") {
  const auto layer = [](const char* init) {
    return nn::Linear(400, 200, Rng(0), {.init = nn::parse_init(init)});
  };
  const auto largest = [](const Tensor& x) { return max(abs(x)).item<double>(); };
  CHECK(largest(layer("pytorch").weight()) == doctest::Approx(0.05).epsilon(1e-4));
  CHECK(largest(layer("pytorch").bias()) == doctest::Approx(0.05).epsilon(2e-3));
  CHECK(largest(layer("glorot").weight()) == doctest::Approx(0.1).epsilon(1e-4));
  CHECK(largest(layer("glorot").bias()) == 0);
  check_close(variance(layer("he").weight()) * 400, {2}, 0.01);

  const nn::Mlp net({5, 20, 3}, nn::Activation::tanh, Rng(0), nn::Init::orthogonal);
  const Tensor tall = net.layers()[0].weight();
  const Tensor wide = net.layers()[1].weight();
  check_close(matmul(transpose(tall), tall), 2 * eye(5));
  check_close(matmul(wide, transpose(wide)), eye(3));
}

TEST_CASE("layers refuse what does not fit") {
  const Rng rng(0);
  CHECK_ERROR(nn::Linear(8, 2, rng)(zeros({64, 10})), "input [64, 10] and weight [2, 8]");
  CHECK_ERROR(nn::LayerNorm(8)(zeros({8, 1})), "last axis, not [8, 1] and [8]");
  CHECK_ERROR(nn::RmsNorm(0), "RmsNorm: the size and epsilon must be above 0");
  CHECK_ERROR(nn::GroupNorm(4, 6), "6 channels do not make 4 groups");
  CHECK_ERROR(nn::GroupNorm(2, 6)(zeros({1, 4})), "for each channel");
  CHECK_ERROR(nn::Linear(0, 2, rng), "at least 1");
  CHECK_ERROR(nn::Mlp({4}, nn::Activation::relu, rng), "input and the output");
  CHECK_ERROR(nn::Mlp({4, 1 << 24, 1 << 24, 1}, nn::Activation::relu, rng), "not enough memory");
  CHECK_ERROR(nn::Dropout(1, rng), "below 1");
  CHECK_ERROR(nn::parse_init("orthagonal"), "did you mean 'orthogonal'");
  CHECK_ERROR(nn::parse_activation("ReLU"), "did you mean 'relu'");
}

}  // namespace
}  // namespace tachy::testing
