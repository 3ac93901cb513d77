// Convolutions, batch norm and whole steps of Wide ResNet, at a batch of 128. Rates count the arithmetic of a
// direct convolution, so Winograd can pass the peak.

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
  const Tensor incoming = images(layer.outputs, layer.side / layer.stride, rng);
  const auto result = [&](ConvAlgorithm chosen) {
    const Tensor y =
        conv2d(x, w, {.stride = layer.stride, .padding = layer.kernel / 2, .algorithms = chosen});
    return pass == 0 ? y : vjp({y}, {incoming}, {pass == 1 ? x : w})[0];
  };
  const auto error = compile([&] {
    const Tensor other =
        result(algorithm == ConvAlgorithm::gemm ? ConvAlgorithm::direct : ConvAlgorithm::gemm);
    return norm(result(algorithm) - other) / norm(other);
  });
  if (!(error().item<float>() < 1e-4)) return state.SkipWithError("the result is wrong");
  time_ops(
      state, [&] { return sum(result(algorithm)); }, "conv2d");
  count_flops(state, 2.0 * incoming.numel() * w.numel() / layer.outputs);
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
  const Tensor incoming = images(64, 32, rng);
  const nn::BatchNorm norm(64);
  const auto both_ways = [&] {
    const Tensor y = relu(norm(x));
    return sum(y) + sum(vjp({y, x}, {incoming, incoming}, {x})[0]);
  };
  time_ops(state, both_ways, "32, 32",
           state.range(0) != 0 ? std::vector<std::string>() : std::vector<std::string>{"fuse_image_ops"});
  // For each element: 4 for the moments, 4 to normalise and rectify, and 17 for the gradient and the
  // addition.
  count_flops(state, 25.0 * x.numel());
}
BENCHMARK(norm_and_relu)->ArgName("fused")->Arg(0)->Arg(1)->UseManualTime()->Unit(benchmark::kMillisecond);

/// A training step on all threads. TACHY_COMPILE=profile prints each layer's algorithm, time and rate.
void wide_resnet(benchmark::State& state) {
  set_num_threads(0);
  const Rng rng(0);
  const vision::WideResNet net({.depth = state.range(0), .width = state.range(1)}, rng);
  nn::Sgd sgd(net.parameters(),
              {.learning_rate = 0.1, .momentum = 0.9, .nesterov = true, .weight_decay = 5e-4});
  const Tensor x = rng.normal({kBatch, 3, 32, 32});
  const Tensor labels = rng.integers({kBatch}, 10);
  const auto step = compile([&] { sgd.minimize(nn::cross_entropy(net(x), labels)); });
  step();
  for ([[maybe_unused]] auto turn : state) step();
  double flops = 0;
  for (const OpProfile& op : step.profile()) flops += op.flops;
  count_flops(state, flops);
}
BENCHMARK(wide_resnet)
    ->Args({16, 4})
    ->Args({28, 10})
    ->Iterations(4)
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tachy::bench
