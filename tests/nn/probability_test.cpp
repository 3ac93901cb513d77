#include <cmath>

#include <tachy/core/safetensors.h>
#include <tachy/nn/distributions.h>
#include <tachy/nn/losses.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("losses and distributions agree with PyTorch") {
  const NamedTensors file = load_safetensors(golden("nn.safetensors")).tensors;
  const Tensor& a = file.at("a");
  const Tensor& b = file.at("b");
  const Tensor& labels = file.at("labels");
  const nn::Normal p(a, sigmoid(b));
  const nn::Normal q = nn::Normal::with_log_stddev(b, a);
  const NamedTensors results{
      {"mse", nn::mse_loss(a, b)},
      {"l1", nn::l1_loss(a, b, nn::Reduction::sum)},
      {"huber", nn::huber_loss(a, b, 0.7, nn::Reduction::none)},
      {"cross_entropy", nn::cross_entropy(a, labels)},
      {"binary_cross_entropy", nn::binary_cross_entropy_with_logits(a, sigmoid(b))},
      {"normal.log_prob", p.log_prob(b)},
      {"normal.entropy", p.entropy()},
      {"normal.kl", kl_divergence(p, q)},
      {"squashed.log_prob", nn::SquashedNormal(p).log_prob(tanh(b))},
      {"categorical.entropy", nn::Categorical(a).entropy()},
      {"categorical.kl", kl_divergence(nn::Categorical(a), nn::Categorical(b))},
  };
  for (const auto& entry : results) {
    CAPTURE(entry.first);
    check_close(entry.second, file.at(entry.first), 1e-10);
    check_close(grad(sum(entry.second), a), file.at(entry.first + ".slope"), 1e-10);
  }
}

TEST_CASE("the quantile Huber loss agrees with sb3-contrib's") {
  const NamedTensors file = load_safetensors(golden("nn.safetensors")).tensors;
  for (const std::string name : {"tqc", "qrdqn"}) {
    const auto check = [&](DType dtype, double tolerance) {
      const Tensor x = file.at(name + ".x").to(dtype);
      const Tensor targets = file.at(name + ".targets").to(dtype);
      const Tensor y = nn::quantile_huber_loss(x, targets);
      const std::vector<Tensor> slopes = grad(sum(square(y)), {x, targets});
      check_close(y, file.at(name + ".y"), tolerance);
      check_close(slopes[0], file.at(name + ".slope"), tolerance);
      CHECK(identical(slopes[1], zeros_like(targets)));
    };
    check(DType::float64, 1e-12);
    on_each_instruction_set([&] { check(DType::float32, 1e-6); });
  }
}

TEST_CASE("the quantile Huber loss keeps a NaN in its row, and names shapes that do not fit") {
  on_each_instruction_set([] {
    const Tensor x = zeros({3, 2});
    const Tensor y = nn::quantile_huber_loss(x, Tensor::from({NAN, 2, INFINITY}, {3, 1}));
    check_close(y, {NAN, 0.75, INFINITY});
    check_close(flatten(grad(sum(y), x)), {NAN, NAN, -0.125, -0.375, -0.125, -0.375});
  });
  CHECK(nn::quantile_huber_loss(zeros({0, 2, 3}), zeros({0, 4})).shape() == Shape{0});
  CHECK_ERROR(nn::quantile_huber_loss(ones({2, 3}), ones({1, 3})), "not [2, 3] and [1, 3]");
  CHECK_ERROR(nn::quantile_huber_loss(ones({2}), ones({2, 3})), "needs quantiles of [batch, ..., n]");
  CHECK_ERROR(nn::quantile_huber_loss(ones({2, 3}), ones({2, 0})), "at least one of each in a row");
}

TEST_CASE("the fused losses have second derivatives, and a gradient for their target") {
  const Tensor x = Tensor::from({-3, 0, 0.5, 2}, {4}, DType::float64);
  const Tensor target = Tensor::from({0.25, 1, 0, 0.5}, {4}, DType::float64);
  const auto binary = [](const Tensor& logits, const Tensor& wanted) {
    return nn::binary_cross_entropy_with_logits(logits, wanted, nn::Reduction::sum);
  };
  check_close(grad(sum(grad(binary(x, target), x)), x), sigmoid(x) * sigmoid(-x), 1e-12);
  check_close(grad(binary(x, target), target), -x, 1e-12);
  check_close(grad(binary(x, x), x), sigmoid(x) - 2 * x, 1e-12);
  const Tensor huber = nn::huber_loss(x, target, 0.75, nn::Reduction::sum);
  check_close(grad(huber, target), {0.75, 0.75, -0.5, -0.75});
  check_close(grad(sum(grad(huber, x)), x), {0, 0, 1, 0});
}

TEST_CASE("a loss never broadcasts") {
  const Tensor predictions = Tensor::from({1, 2}, Shape(2, 1));
  const Tensor targets = Tensor::from({1, 2});
  CHECK_ERROR(nn::mse_loss(predictions, targets), "[2, 1] and [2]");
  CHECK_ERROR(nn::Normal(predictions, ones({})).log_prob(targets), "[2] and [2, 1]");
  CHECK_ERROR(nn::l1_loss(predictions, targets), "[2, 1] and [2]");
  CHECK_ERROR(nn::huber_loss(predictions, targets), "[2, 1] and [2]");
  CHECK_ERROR(nn::binary_cross_entropy_with_logits(predictions, targets), "[2, 1] and [2]");
  CHECK_ERROR(nn::cross_entropy(zeros({2, 3}), zeros({2, 1}, DType::int64)), "[2, 1] for [2, 3]");
  CHECK_ERROR(nn::cross_entropy(zeros({2, 3}), full({2}, 3, DType::int64)), "index 3 is out of range");
}

TEST_CASE("a saturated squashed normal keeps its log-probability") {
  const Tensor mean = Tensor::from({10, 20, -20});
  const nn::SquashedNormal distribution(nn::Normal(mean, ones({})));
  const Tensor log_prob = distribution.from_noise(zeros({3})).log_prob;
  check_close(log_prob, {17.69477, 37.69477, 37.69477});
  check_close(grad(sum(log_prob), mean), {2, 2, -2});
  CHECK(all(isfinite(distribution.log_prob(Tensor::from({1, 1, -1})))).item<bool>());
}

TEST_CASE("a squashed sample carries the log-probability of its value") {
  const nn::SquashedNormal distribution(
      nn::Normal(full({50}, 0.3, DType::float64), full({}, 0.8, DType::float64)));
  const auto [value, log_prob] = distribution.sample(Rng(0));
  check_close(log_prob, distribution.log_prob(value), 1e-10);
}

TEST_CASE("equal rows get independent noise") {
  const Tensor samples = nn::Normal(full({20'000, 2}, 3), full({2}, 2)).sample(Rng(0));
  check_close(concatenate({mean(samples, 0), stddev(samples, 0)}), {3, 3, 2, 2}, 0.01);
  check_close(mean((transpose(samples)[0] - 3) * (transpose(samples)[1] - 3)), {0}, 0.1);
}

TEST_CASE("a masked category adds no entropy and is never drawn") {
  const Tensor logits = Tensor::from({0, 0, -INFINITY});
  const Tensor entropy = nn::Categorical(logits).entropy();
  check_close(entropy, {0.693147});
  check_close(grad(entropy, logits), {0, 0, 0});

  const nn::Categorical certain(log(Tensor::from({0, 1, 0})));
  check_close(certain.quantile(Tensor::from({0, 1 - 0x1p-24})), {1, 1}, 0);
}

TEST_CASE("categories are sampled with their probabilities") {
  const nn::Categorical choices(broadcast_to(log(Tensor::from({0.2, 0.5, 0.3})), {50'000, 3}));
  check_close(mean(one_hot(choices.sample(Rng(0)), 3), 0), {0.2, 0.5, 0.3}, 0.005);
  CHECK(choices.mode()[0].item<int>() == 1);
}

}  // namespace
}  // namespace tachy::testing
