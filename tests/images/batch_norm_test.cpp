#include <cmath>
#include <functional>

#include <tachy/core/cpu.h>
#include <tachy/core/precision.h>
#include <tachy/core/random_stream.h>
#include <tachy/nn/image_layers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

TEST_CASE("running statistics move by the momentum, with the unbiased variance") {
  const nn::BatchNorm norm(1);
  norm(Tensor::from({1, 3}, {2, 1}));
  check_close(norm.state().at("running_mean"), {0.2});
  check_close(norm.state().at("running_var"), {1.1});
  norm.eval();
  check_close(norm(Tensor::from({1.2}, {1, 1})), {1 / std::sqrt(1.1 + 1e-5)});
  check_close(norm.state().at("num_batches_tracked"), {1});
}

TEST_CASE("a large mean does not cancel the variance away") {
  check_close(nn::BatchNorm(1)(Tensor::from({9999, 10000, 10001}, {3, 1})), {-1.22474, 0, 1.22474}, 1e-5);
  const nn::BatchNorm norm(3, 1e-5, 1);
  const Tensor x = 10000 + Rng(0).normal({50, 3, 20, 20});
  norm(x);
  check_close(norm.state().at("running_var"), variance(x.to(DType::float64), {0, 2, 3}), 1e-5);
}

TEST_CASE("training on one value for each channel is refused, and changes nothing") {
  const nn::BatchNorm norm(4);
  CHECK_ERROR(norm(ones({1, 4})), "more than one value for each channel, not shape [1, 4]");
  CHECK_ERROR(norm(ones({2, 3})), "[2, 3] and [4]");
  check_close(norm.state().at("running_mean"), zeros({4}), 0);
}

TEST_CASE("a batch of many blocks agrees with the plain formula, on any number of threads") {
  const Rng rng(0);
  const Tensor x = 3 * rng.normal({33, 21, 9, 15}) + 5;
  const Tensor incoming = rng.normal(x.shape());
  const nn::BatchNorm norm(21);
  const auto with_gradient = [&](const Tensor& y) { return Tensors{y, vjp({y}, {incoming}, {x})[0]}; };
  const Tensor exact = x.to(DType::float64);
  const Tensors expected = with_gradient((exact - mean(exact, {0, 2, 3}, true)) /
                                         sqrt(variance(exact, {0, 2, 3}, true, 0) + 1e-5));
  set_num_threads(1);
  const Tensors alone = with_gradient(norm(x));
  for (size_t i = 0; i < 2; ++i) check_close(alone[i], expected[i], 3e-6);
  set_num_threads(3);
  CHECK(identical(with_gradient(norm(x)), alone));
  set_num_threads(0);
}

/// Convolutions, batch norms, ReLUs and additions in a random order, with values that are used twice.
struct RandomNetwork : nn::Module {
  explicit RandomNetwork(uint64_t given) : seed(given) {
    const Rng rng(seed);
    for (int i = 0; i < 3; ++i) {
      const auto algorithm = static_cast<ConvAlgorithm>(1 + i);
      const int64_t groups = algorithm == ConvAlgorithm::direct && seed % 5 < 2 ? 5 : 1;
      convs.push_back(add_module(
          "conv" + std::to_string(i),
          nn::Conv2d(
              5, 5, 3, rng,
              {.padding = 1, .groups = groups, .algorithms = algorithm, .bias = i == 0 || seed % 5 == 0})));
      norms.push_back(add_module("norm" + std::to_string(i), nn::BatchNorm(5)));
    }
    for (const Tensor& parameter : parameters())
      parameter.assign(parameter + 0.2 * rng.normal(parameter.shape()));
  }

  Tensors operator()(const Tensor& x) const {
    RandomStream random(seed);
    Tensors values{x};
    const auto any = [&] { return values[random.integer(std::ssize(values))]; };
    for (int i = 0; i < 14; ++i) {
      const Tensor last = values.back();
      const int64_t choice = random.integer(17);
      values.push_back(choice < 3    ? convs[choice](last)
                       : choice < 6  ? norms[choice - 3](last)
                       : choice < 8  ? relu(last)
                       : choice < 10 ? last + any()
                       : choice < 11 ? tanh(last) * any()
                       : choice < 12 ? transpose(last)
                       : choice < 14 ? clamp(norms[0](last), -1, 1)
                       : choice < 15 ? max_pool2d(last, 3, {1, 1})
                       : choice < 16 ? avg_pool2d(last, 3, {1, 1})
                                     : concatenate({slice(last, 1, 3, 5), slice(any(), 1, 0, 3)}, 1));
    }
    Tensors results{values.back(), any()};
    if (seed % 3 == 0) return results;
    Tensors wrt = parameters();
    wrt.push_back(x);
    Tensors gradients = grad(sum(square(values.back())), wrt);
    for (size_t i = 0; i + 1 < wrt.size(); ++i) wrt[i].assign(wrt[i] - 0.01 * tanh(gradients[i]));
    return gradients;
  }

  uint64_t seed;
  std::vector<nn::Conv2d> convs;
  std::vector<nn::BatchNorm> norms;
};

TEST_CASE("each algorithm applies a batch norm as it reads, and leaves the padding at zero") {
  for (const ConvAlgorithm algorithm :
       {ConvAlgorithm::gemm, ConvAlgorithm::direct, ConvAlgorithm::winograd}) {
    const Rng rng(0);
    const int64_t groups = algorithm == ConvAlgorithm::winograd ? 1 : 2;
    const Tensor weight = rng.normal({18});
    const Tensor bias = 1 + rng.normal({18});
    const Tensor x = rng.normal({3, 18, 7, 6});
    for (const int64_t stride : {1, 2}) {
      const nn::Conv2d conv(18, 6, 3, rng,
                            {.stride = stride, .padding = 1, .groups = groups, .algorithms = algorithm});
      const auto both_ways = [&](const Tensor& in) {
        const Tensor y = conv(relu(batch_norm(in, weight, bias, zeros({18}), ones({18}))));
        return grad(sum(square(y)), {in, conv.weight(), weight});
      };
      for (const Precision precision : {Precision::bf16, Precision::fp32}) {
        set_precision(precision);
        on_each_instruction_set([&] {
          const auto compiled = compile(both_ways);
          CHECK(identical(compiled(x), both_ways(x)));
          check_mentions(compiled.listing(), "batch_norm+relu+conv2d_weight_grad");
        });
      }
    }
  }
}

TEST_CASE(
    "each algorithm applies an addition, a batch norm and a ReLU as it writes, in whole vectors and not") {
  const Rng rng(0);
  const Tensor x = rng.normal({3, 4, 11, 10});
  const nn::BatchNorm norm(35);
  norm(1 + 2 * rng.normal({4, 35}));
  norm.eval();
  for (const ConvAlgorithm algorithm :
       {ConvAlgorithm::gemm, ConvAlgorithm::direct, ConvAlgorithm::winograd}) {
    for (const int64_t stride : {1, 2}) {
      const nn::Conv2d conv(4, 35, 3, rng,
                            {.stride = stride, .padding = 1, .algorithms = algorithm, .bias = false});
      const auto block = [&](const Tensor& in) { return relu(norm(conv(in) + conv(-square(in)))); };
      on_each_instruction_set([&] {
        const auto compiled = compile(block);
        CHECK(identical(compiled(x), block(x)));
        check_mentions(compiled.listing(), "conv2d+add+batch_norm+relu");
      });
    }
  }
}

TEST_CASE("any activation is fused into a batch norm and its gradient, with the bits of eager code") {
  const std::vector<std::function<Tensor(const Tensor&)>> activations{
      [](const Tensor& y) { return clamp(y, 0, 1); }, [](const Tensor& y) { return silu(y); },
      [](const Tensor& y) { return y * clamp(y + 1, 0, 2) / 2; }};
  const Rng rng(0);
  for (size_t i = 0; i < activations.size(); ++i) {
    // Many blocks of short rows, or rows that take several pieces.
    const int64_t channels = i == 1 ? 777 : 21;
    const Tensor x = rng.normal({3, 3, i == 1 ? 3 : 17, i == 1 ? 3 : 13});
    const nn::Conv2d first(3, channels, 1, rng, {.bias = false});
    const nn::Conv2d second(channels, channels, 3, rng, {.stride = 2, .groups = channels, .bias = false});
    const nn::BatchNorm norm(channels);
    const auto& activation = activations[i];
    const auto both_ways = [&](const Tensor& in) {
      return grad(sum(square(second(activation(norm(first(in)))))),
                  {in, second.weight(), norm.parameters()[0]});
    };
    on_each_instruction_set([&] {
      const auto compiled = compile(both_ways);
      CHECK(identical(compiled(x), both_ways(x)));
      for (const char* fused : {"batch_norm+", "batch_norm_grad+"}) check_mentions(compiled.listing(), fused);
      check_mentions(compiled.listing(), "<- batch_norm_grad");
      CHECK(compiled.listing().find("batch_norm(") == std::string::npos);
    });
  }
}

TEST_CASE("an activation is fused into a group norm and its gradient, beside a skip connection too") {
  const Rng rng(0);
  for (const int64_t channels : {12, 800}) {
    const nn::Conv2d first(3, channels, 1, rng, {.bias = false});
    const nn::Conv2d last(2 * channels, 2, 1, rng, {.bias = false});
    const nn::GroupNorm norm(4, channels);
    const auto both_ways = [&](const Tensor& in) {
      const Tensor skip = silu(norm(first(in)));
      const Tensor y = last(concatenate({skip, gelu(norm(skip * skip))}, 1));
      return grad(sum(square(y)), {first.weight(), norm.parameters()[0], norm.parameters()[1]});
    };
    // The second image needs float64.
    const Tensor x = rng.normal({2, 3, channels == 12 ? 15 : 2, 9}) *
                     Tensor::from({1.0, 1e22}, {2, 1, 1, 1}, DType::float32);
    on_each_instruction_set([&] {
      const auto compiled = compile(both_ways);
      CHECK(identical(compiled(x), both_ways(x)));
      CHECK(all(isfinite(compiled(x)[0])).item<bool>());
      for (const char* fused : {"group_norm 4+silu(", "group_norm_grad 4+"})
        check_mentions(compiled.listing(), fused);
      CHECK_MESSAGE(compiled.listing().find(" 4(") == std::string::npos, compiled.listing());
    });
  }
}

TEST_CASE("channels stay last through pooling, padding, concatenation, slices and broadcasts") {
  const Rng rng(0);
  const nn::Conv2d first(3, 6, 1, rng, {.bias = false});
  const nn::Conv2d last(9, 2, 1, rng, {.bias = false});
  const auto both_ways = [&](const Tensor& in) {
    const Tensor y = max_pool2d(first(in), 2);
    const Tensor gated = slice(y, 1, 1, 4) * sigmoid(mean(slice(y, 1, 3, 6), {2, 3}, true));
    const Tensor joined = pad(concatenate({y, gated}, 1), {{0, 0}, {0, 0}, {1, 0}, {0, 1}});
    return grad(sum(square(last(avg_pool2d(joined, 2, {1})))), {first.weight(), last.weight()});
  };
  const Tensor x = rng.normal({2, 3, 10, 8});
  const auto compiled = compile(both_ways);
  CHECK(identical(compiled(x), both_ways(x)));
  for (const char* nchw : {"[2, 6, 10, 8] =", "[2, 6, 5, 4] =", "[2, 9, 6, 5] =", "[2, 9, 5, 4] ="})
    CHECK_MESSAGE(compiled.listing().find(nchw) == std::string::npos, compiled.listing());
}

TEST_CASE("channels stay last through a lookup of rows or columns") {
  const Rng rng(0);
  const nn::Conv2d first(3, 9, 1, rng);
  const nn::Conv2d last(9, 2, 1, rng);
  const auto both_ways = [&](const Tensor& in) {
    const auto reflect = [](const Tensor& y) {
      return pad(y, {{0, 0}, {0, 0}, {1, 2}, {2, 0}}, PadMode::reflect);
    };
    return grad(sum(square(last(reflect(first(reflect(in)))))), {in, first.weight(), last.weight()});
  };
  const Tensor x = rng.normal({2, 3, 4, 4});
  const auto compiled = compile(both_ways);
  CHECK(identical(compiled(x), both_ways(x)));
  for (const char* nchw : {"[2, 9, 7, 6] =", "[2, 9, 7, 8] =", "[2, 9, 10, 8] ="})
    CHECK_MESSAGE(compiled.listing().find(nchw) == std::string::npos, compiled.listing());
}

TEST_CASE("fusions and layouts change no bit of random networks, in training or not") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const RandomNetwork eager(seed);
    const RandomNetwork recorded(seed);
    const std::vector<std::vector<std::string>> without{
        {}, {"inline_norms"}, {"fuse_image_ops"}, {"channels_last"}};
    const auto compiled =
        compile([&](Tensor x) { return recorded(x); }, {.disabled_passes = without[seed % 4]});
    for (int step = 0; step < 3; ++step) {
      eager.train(step < 2);
      recorded.train(step < 2);
      const Tensor x = Rng(step).normal({2, 5, 5, 5});
      REQUIRE(identical(eager(x), compiled(x)));
      REQUIRE(identical(eager.state(), recorded.state()));
    }
  }
}

}  // namespace
}  // namespace tachy::testing
