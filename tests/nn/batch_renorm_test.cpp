#include <tachy/core/safetensors.h>
#include <tachy/nn/image_layers.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("BatchRenorm agrees with sb3-contrib's, in one program before and after the warm-up") {
  const NamedTensors file = load_safetensors(golden("nn.safetensors")).tensors;
  const auto check = [&](const std::string& name, const nn::BatchRenormOptions& options, DType dtype,
                         double tolerance) {
    CAPTURE(name);
    const nn::BatchRenorm norm(3, options);
    norm.to(dtype);
    int recordings = 0;
    const auto step = compile(
        [&](Tensor x) {
          ++recordings;
          const Tensor y = norm(x);
          std::vector<Tensor> found = grad(sum(sin(y)), {x, norm.weight(), norm.bias()});
          found.insert(found.begin(), y);
          return found;
        },
        {.recheck = false});
    std::vector<std::vector<Tensor>> steps(4);
    for (int64_t i = 0; i < 5; ++i) {
      norm.train(i < 4);
      const std::vector<Tensor> found = step(clone(file.at("renorm.x")[i].to(dtype)));
      for (size_t part = 0; part < steps.size(); ++part) steps[part].push_back(clone(found[part]));
    }
    const std::vector results{stack(steps[0]),
                              stack(steps[1]),
                              sum(stack(steps[2]), 0),
                              sum(stack(steps[3]), 0),
                              norm.state().at("running_mean"),
                              norm.state().at("running_var")};
    for (size_t i = 0; i < results.size(); ++i)
      check_close(results[i], file.at("renorm." + name + "." + std::to_string(i)), tolerance);
    CHECK(recordings == 2);
  };
  for (const auto& [dtype, tolerance] : {std::pair(DType::float64, 1e-9), {DType::float32, 2e-3}}) {
    check("warm", {}, dtype, tolerance);
    check("corrected", {1e-14, 0.001, 1}, dtype, tolerance);
  }
}

TEST_CASE("within its limits, BatchRenorm gives in training what it gives in evaluation") {
  const nn::BatchRenorm norm(2, {.epsilon = 0.5, .warmup_steps = 0});
  norm.weight().assign(Tensor::from({2, -3}, {2}));
  norm.bias().assign(0.25);
  // The second channel is constant, as after a dead ReLU.
  const Tensor x = Rng(0).normal({8, 2}) * Tensor::from({1, 0}, {2}) + 1;
  norm(x);
  norm.eval();
  const Tensor expected = norm(x);
  norm.train();
  const Tensor y = norm(x);
  check_close(y, expected, 1e-5);
  CHECK(max(abs(grad(sum(sin(y)), x))).item<double>() < 100);
}

TEST_CASE("BatchRenorm names what does not fit") {
  CHECK_ERROR(nn::BatchRenorm(0), "BatchRenorm: needs at least 1 channel");
  CHECK_ERROR(nn::BatchRenorm(2, {.epsilon = 0}), "epsilon must be above 0");
  CHECK_ERROR(nn::BatchRenorm(2, {.momentum = 2}), "momentum must be from 0 to 1");
  CHECK_ERROR(nn::BatchRenorm(2, {.warmup_steps = -1}), "warmup_steps must be at least 0");
  CHECK_ERROR(nn::BatchRenorm(2)(ones({4, 3})), "BatchRenorm: needs [batch, channels, ...]");
  CHECK_ERROR(nn::BatchRenorm(2)(ones({1, 2})), "BatchRenorm: training needs more than one value");
}

}  // namespace
}  // namespace tachy::testing
