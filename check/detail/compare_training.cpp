// A few steps of training on both devices, from the same weights.

#include <fmt/core.h>

#include <tachy/check/detail/comparison.h>
#include <tachy/core/autodiff.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/sac.h>
#include <tachy/vision/trainer.h>
#include <tachy/vision/wide_resnet.h>

namespace tachy::check {
namespace {

using Tensors = std::vector<Tensor>;

/// The first call of a compiled function queues its ops, the second captures them, and the third only
/// replays.
constexpr int kSteps = 3;

const char* mode_name(bool compiled) { return compiled ? "as a graph" : "eagerly"; }

/// Each step has its own batch and learning rate, so a graph that froze either would show.
void train(nn::Optimizer& optimizer, const std::function<Tensor(const Tensor&, const Tensor&)>& loss,
           const Shape& batch, bool compiled, Device device) {
  const auto step = [&](const Tensor& x, const Tensor& labels) { optimizer.minimize(loss(x, labels)); };
  const auto graph = compile(step);
  const Rng rng(1);
  for (int i = 0; i < kSteps; ++i) {
    const Tensor x = rng.normal(batch).to(device);
    const Tensor labels = rng.integers({batch[0]}, 4).to(device);
    compiled ? graph(x, labels) : step(x, labels);
    optimizer.set_learning_rate(2 * optimizer.learning_rate());
  }
}

/// `make` gives a network and `optimise` its optimiser.
void compare_training(Comparison& comparison, const auto& make, const auto& optimise, const Shape& batch,
                      bool compiled, double tolerance) {
  const NamedTensors start = snapshot(make(Rng(0)).state());
  const auto trained = [&](Device device) {
    const auto net = make(Rng(0, device));
    net.load_state(start);
    auto optimizer = optimise(net.parameters());
    train(
        optimizer, [&](const Tensor& x, const Tensor& labels) { return nn::cross_entropy(net(x), labels); },
        batch, compiled, device);
    return net.state();
  };
  const NamedTensors actual = trained(comparison.device());
  set_precision(Precision::fp32);
  comparison.moves(start, actual, trained(Device()), tolerance);
}

nn::Sgd nesterov(const Tensors& parameters) {
  return nn::Sgd(parameters,
                 {.learning_rate = 0.002, .momentum = 0.9, .nesterov = true, .weight_decay = 5e-4});
}

}  // namespace

void compare_optimisers(Comparison& comparison) {
  const auto mlp = [](const Rng& rng) { return nn::Mlp({9, 130, 11, 4}, nn::Activation::tanh, rng); };
  for (const bool compiled : {false, true}) {
    const auto compare = [&](const char* name, const auto& optimise) {
      comparison.of(fmt::format("{}, {}", name, mode_name(compiled)), [&] {
        compare_training(comparison, mlp, optimise, {16, 9}, compiled, 5e-3);
      });
    };
    compare("Adam", [](const Tensors& parameters) { return nn::Adam(parameters, {.weight_decay = 0.1}); });
    compare("AdamW", [](const Tensors& parameters) { return nn::AdamW(parameters, {.weight_decay = 2}); });
    compare("SGD", [](const Tensors& parameters) {
      return nn::Sgd(parameters, {.learning_rate = 0.1, .weight_decay = 0.1});
    });
    compare("SGD with momentum", [](const Tensors& parameters) {
      return nn::Sgd(parameters, {.learning_rate = 0.1, .momentum = 0.5});
    });
    compare("SGD with Nesterov's", nesterov);
  }
}

void compare_sac(Comparison& comparison) {
  constexpr int kWarmUp = 20;
  for (const bool compiled : {false, true}) {
    comparison.of(fmt::format("SAC, {}", mode_name(compiled)), [&] {
      const auto make = [](Device device) {
        return rl::Sac(
            rl::make_env("Pendulum-v1"),
            {.buffer_size = 100, .learning_starts = kWarmUp, .batch_size = 32, .net_arch = {32, 32}}, 0,
            device);
      };
      rl::Sac on_cpu = make(Device());
      rl::Sac on_gpu = make(comparison.device());
      on_cpu.learn(kWarmUp);
      on_gpu.learn(kWarmUp);
      NamedTensors start = snapshot(on_cpu.state());
      start.erase("buffer.rows");
      std::erase_if(start, [](const auto& entry) { return entry.first.starts_with("envs."); });
      for (rl::Sac* agent : {&on_cpu, &on_gpu}) {
        const Rng rng(1, agent == &on_gpu ? comparison.device() : Device());
        for (int i = 0; i < kSteps + 1; ++i)
          compiled ? agent->step() : void(agent->update(agent->buffer().sample(32, rng)));
      }
      comparison.moves(start, on_gpu.state(), on_cpu.state(), 2e-2);
      comparison.elements(on_gpu.state().at("buffer.rows"), on_cpu.state().at("buffer.rows"), 1e-4);
    });
  }
}

void compare_wide_resnet(Comparison& comparison) {
  struct Setting {
    Precision precision;
    const char* layout;
    bool compiled;
    double tolerance;
  };
  // In so small a batch, one ReLU that Winograd's rounding tips the other way moves a gradient by 4%. The
  // large ops hold each layer to much less.
  constexpr Setting kSettings[] = {
      {Precision::fp32, "auto", false, 0.1}, {Precision::fp32, "auto", true, 0.1},
      {Precision::fp32, "nhwc", true, 0.1},  {Precision::tf32, "auto", true, 0.35},
      {Precision::bf16, "auto", false, 0.5}, {Precision::bf16, "auto", true, 0.5}};
  for (const Setting& s : kSettings) {
    comparison.of(
        fmt::format("WRN-10-1 in {}, layout {}, {}", to_string(s.precision), s.layout, mode_name(s.compiled)),
        [&] {
          set_precision(s.precision);
          const auto wide = [&](const Rng& rng) {
            return vision::WideResNet(
                {.depth = 10, .width = 1, .classes = 4, .layout = parse_image_layout(s.layout)}, rng);
          };
          compare_training(comparison, wide, nesterov, {8, 3, 8, 8}, s.compiled, s.tolerance);
        });
  }
}

}  // namespace tachy::check
