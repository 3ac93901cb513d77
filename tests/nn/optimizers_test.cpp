#include <cmath>

#include <tachy/core/safetensors.h>
#include <tachy/nn/optimizers.h>
#include <tachy/nn/schedules.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Maker = std::function<std::unique_ptr<nn::Optimizer>(const Tensor&)>;

template <class Kind, class Options>
Maker maker(Options options) {
  return [options](const Tensor& weights) { return std::make_unique<Kind>(std::vector{weights}, options); };
}

const std::map<std::string, Maker>& optimizers() {
  static const std::map<std::string, Maker> kMakers{
      {"sgd", maker<nn::Sgd>(nn::SgdOptions{.learning_rate = 0.1})},
      {"momentum", maker<nn::Sgd>(nn::SgdOptions{.learning_rate = 0.1, .momentum = 0.9})},
      {"nesterov", maker<nn::Sgd>(nn::SgdOptions{
                       .learning_rate = 0.1, .momentum = 0.9, .nesterov = true, .weight_decay = 0.1})},
      {"adam", maker<nn::Adam>(nn::AdamOptions{.learning_rate = 0.1})},
      {"adam_decay", maker<nn::Adam>(nn::AdamOptions{0.1, 0.8, 0.9, 1e-3, 0.1})},
      {"adamw", maker<nn::AdamW>(nn::AdamWOptions{.learning_rate = 0.1})},
      {"rmsprop", maker<nn::RmsProp>(nn::RmsPropOptions{})},
      {"rmsprop_momentum", maker<nn::RmsProp>(nn::RmsPropOptions{0.02, 0.9, 1e-3, 0.1, 0.8})},
  };
  return kMakers;
}

TEST_CASE("five compiled steps of each optimiser agree with PyTorch") {
  const NamedTensors file = load_safetensors(golden("nn.safetensors")).tensors;
  for (const auto& entry : optimizers()) {
    CAPTURE(entry.first);
    const auto check = [&](DType dtype, double tolerance) {
      const Tensor weights = clone(file.at("a").to(dtype));
      const std::unique_ptr<nn::Optimizer> optimizer = entry.second(weights);
      const auto step = compile([&] { optimizer->minimize(sum(sin(weights) * file.at("b").to(dtype))); });
      for (int i = 0; i < 5; ++i) step();
      check_close(weights, file.at("after." + entry.first), tolerance);
    };
    check(DType::float64, 1e-12);
    on_each_instruction_set([&] { check(DType::float32, 2e-6); });
  }
}

TEST_CASE("an optimiser resumes from its saved state, even with a strided parameter") {
  for (const auto& [name, make] : optimizers()) {
    const Tensor first = Rng(0).normal({3, 4});
    const std::unique_ptr<nn::Optimizer> original = make(first);
    original->minimize(sum(square(first)));
    const Tensor second = transpose(clone(transpose(first)));
    const std::unique_ptr<nn::Optimizer> restored = make(second);
    restored->load_state(original->state());
    original->minimize(sum(exp(first)));
    restored->minimize(sum(exp(second)));
    CHECK(identical(first, second));
  }
}

TEST_CASE("RmsProp takes no step on a gradient of zero, and names a bad option") {
  const Tensor weights = ones({3});
  nn::RmsProp({weights}, {.epsilon = 0}).step({zeros({3})});
  check_close(weights, {1, 1, 1}, 0);
  CHECK_ERROR(nn::RmsProp({weights}, {.alpha = 1}), "RmsProp: alpha must be at least 0 and below 1, not 1");
  CHECK_ERROR(nn::RmsProp({weights}, {.epsilon = -1}), "RmsProp: epsilon must be finite and at least 0");
}

TEST_CASE("Adam's moments decay to zero and not into subnormals") {
  nn::Adam adam({zeros({3})});
  const auto step = compile([&](Tensor gradient) { adam.step({gradient}); });
  step(ones({3}));
  for (int i = 0; i < 2000; ++i) step(zeros({3}));
  CHECK(std::fpclassify(adam.state().at("mean.0").to_vector<float>()[0]) != FP_SUBNORMAL);
}

TEST_CASE("optimisers refuse what does not fit, before they write") {
  const Tensor a = zeros({2});
  nn::Adam adam({a, zeros({3})});
  CHECK_ERROR(adam.step({ones({2})}), "2 parameters but 1 gradients");
  CHECK_ERROR(adam.step({ones({2}), ones({1})}), "[3] and [1]");
  check_close(a, {0, 0}, 0);
  CHECK_ERROR(nn::Adam({a.to(DType::bfloat16)}), "float32 or float64");
  CHECK_ERROR(nn::Adam({a, a}), "distinct");
  CHECK_ERROR(nn::Adam({a}, {.learning_rate = -1}), "at least 0");
  CHECK_ERROR(nn::Adam({a}, {.beta2 = 1}), "beta2");
  CHECK_ERROR(nn::Sgd({a}, {.nesterov = true}), "needs a momentum");
}

TEST_CASE("clipping scales all gradients alike, and only when their norm is above the limit") {
  const std::vector<Tensor> gradients{Tensor::from({3, 0}), Tensor::from({-4})};
  check_close(nn::global_norm(gradients), {5});
  check_close(concatenate(nn::clip_by_norm(gradients, 1)), {0.6, 0, -0.8});
  CHECK(identical(nn::clip_by_norm(gradients, 5), gradients));
  check_close(nn::clip_by_norm({zeros({1})}, 1)[0], {0});
  check_close(concatenate(nn::clip_by_value(gradients, 2)), {2, 0, -2});
}

TEST_CASE("polyak_update moves a target the fraction tau toward its source") {
  const Tensor target = Tensor::from({0, 10});
  nn::polyak_update({target}, {Tensor::from({4, 2})}, 0.25);
  check_close(target, {1, 8});
}

TEST_CASE("schedules hold their last value past the end") {
  const nn::Schedule linear = nn::linear_schedule(1, 0, 100'000);
  CHECK(linear(25'000) == 0.75);
  CHECK(linear(391 * 256) == 0);  // the first whole rollout of 256 past the end
  const nn::Schedule cosine = nn::cosine_schedule(1, 0.2, 300);
  CHECK(cosine(0) == 1);
  CHECK(cosine(100) == doctest::Approx(0.8));
  CHECK(cosine(450) == 0.2);
  const nn::Schedule steps = nn::with_warmup(nn::step_schedule(8, {10, 20}, 0.5), 4);
  CHECK(std::vector{steps(0), steps(3), steps(9), steps(10), steps(99)} ==
        std::vector<double>{2, 8, 8, 4, 2});
  CHECK_ERROR(nn::linear_schedule(1, 0, 0), "at least 1 step");
}

}  // namespace
}  // namespace tachy::testing
