// The convolutions and batch norm of Wide ResNet, at a batch of 128. Rates count the arithmetic of a direct
// convolution, so Winograd can exceed the peak.

#include <fmt/core.h>

#include <tachy/tachy.h>

#include "layers.h"
#include "peak.h"

namespace tachy::bench {
namespace {

constexpr int64_t kBatch = 128;

/// Random images in channels-last layout, as inside a compiled network.
Tensor images(int64_t channels, int64_t side, const Rng& rng) {
  return detach(permute(rng.normal({kBatch, side, side, channels}), {0, 3, 1, 2}));
}

/// Times only the ops of `function` that have `part` in their description, and not the sum that keeps them
/// alive.
void time_ops(benchmark::State& state, const std::function<Tensor()>& function, const std::string& part,
              const std::vector<std::string>& disabled_passes = {}) {
  const auto compiled = compile(function, {.profile = true, .disabled_passes = disabled_passes});
  double before = 0;
  int calls = 0;
  const auto measure = [&] {
    compiled();
    double mean = 0;
    for (const OpProfile& op : compiled.profile()) {
      if (op.description.find(part) != std::string::npos &&
          op.description.find("= sum ") == std::string::npos)
        mean += op.seconds;
    }
    const double total = mean * ++calls;
    return total - std::exchange(before, total);
  };
  measure();  // touches the memory
  for ([[maybe_unused]] auto turn : state) state.SetIterationTime(measure());
}

void convolution(benchmark::State& state, Layer layer, ConvAlgorithm algorithm, int pass) {
  set_num_threads(1);
  const Rng rng(0);
  const Tensor x = images(layer.inputs, layer.side, rng);
  const Tensor w = rng.normal({layer.outputs, layer.inputs, layer.kernel, layer.kernel});
  const Tensor grad_output = images(layer.outputs, layer.side / layer.stride, rng);
  const auto result = [&](ConvAlgorithm chosen) {
    const Tensor y =
        conv2d(x, w, {.stride = layer.stride, .padding = layer.kernel / 2, .algorithms = chosen});
    return pass == 0 ? y : vjp({y}, {grad_output}, {pass == 1 ? x : w})[0];
  };
  const auto error = compile([&] {
    const Tensor other =
        result(algorithm == ConvAlgorithm::gemm ? ConvAlgorithm::direct : ConvAlgorithm::gemm);
    return norm(result(algorithm) - other) / norm(other);
  });
  if (!(error().item<float>() < 1e-4)) return state.SkipWithError("the result is wrong");
  time_ops(
      state, [&] { return sum(result(algorithm)); }, "conv2d");
  count_flops(state, 2.0 * grad_output.numel() * w.numel() / layer.outputs);
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const Layer& l : layers({4, 10})) {
    for (const ConvAlgorithm algorithm :
         {ConvAlgorithm::gemm, ConvAlgorithm::direct, ConvAlgorithm::winograd}) {
      if (algorithm == ConvAlgorithm::winograd && l.kernel != 3) continue;
      for (int pass = 0; pass < 3; ++pass) {
        const std::string name = fmt::format(
            "conv/{}to{}/side:{}/kernel:{}/stride:{}/{}/{}", l.inputs, l.outputs, l.side, l.kernel, l.stride,
            std::array{"forward", "input_grad", "weight_grad"}[pass], to_string(algorithm));
        benchmark::RegisterBenchmark(name.c_str(), convolution, l, algorithm, pass)
            ->UseManualTime()
            ->Iterations(3)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
  return true;
}();

/// Batch norm and ReLU, forward and backward, with a residual gradient added.
void norm_and_relu(benchmark::State& state) {
  set_num_threads(1);
  const Rng rng(0);
  const Tensor x = images(64, 32, rng);
  const Tensor grad_output = images(64, 32, rng);
  const nn::BatchNorm norm(64);
  const auto forward_and_backward = [&] {
    const Tensor y = relu(norm(x));
    return sum(y) + sum(vjp({y, x}, {grad_output, grad_output}, {x})[0]);
  };
  time_ops(state, forward_and_backward, "32, 32",
           state.range(0) != 0 ? std::vector<std::string>() : std::vector<std::string>{"fuse_image_ops"});
  // For each element: 4 for the moments, 4 to normalise and rectify, and 17 for the gradient and the
  // addition.
  count_flops(state, 25.0 * x.numel());
}
BENCHMARK(norm_and_relu)->ArgName("fused")->Arg(0)->Arg(1)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tachy::bench
