// A few steps of training on both devices, from the same weights.

#include <fmt/core.h>

#include <map>

#include <tachy/check/comparison.h>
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
  comparison.moves(start, trained(comparison.device()), trained(Device()), tolerance);
}

nn::Sgd nesterov(const Tensors& parameters) {
  return nn::Sgd(parameters,
                 {.learning_rate = 0.002, .momentum = 0.9, .nesterov = true, .weight_decay = 5e-4});
}

/// One ReLU that rounding tips the other way would move a gradient by 4%, and hide an error of that size. So
/// each batch norm here holds a channel five deviations above zero, or below. The large ops test ReLUs
/// element by element.
void keep_relus_from_tipping(const vision::WideResNet& net) {
  const auto is_open = [](int64_t channels) { return (sin(arange(channels)) < 0.8).to(DType::float32); };
  for (const auto& [name, parameter] : net.named_parameters()) {
    if (parameter.rank() == 4) {
      // A convolution must cancel those offsets, or at its padded edges they would drown the images.
      const Tensor open = reshape(is_open(parameter.size(1)), {-1, 1, 1});
      parameter.assign(parameter - open * sum(parameter * open, 1, true) / sum(open));
    } else if (name.find("bn") != std::string::npos) {
      name.ends_with("weight") ? parameter.assign(0.25)
                               : parameter.assign(2.5 * is_open(parameter.numel()) - 1.25);
    }
  }
}

/// Each step starts from the same weights, with a batch of its own.
void compare_gradients(Comparison& comparison, Precision precision, ImageLayout layout, bool compiled,
                       double tolerance) {
  const vision::WideResNetOptions options{.depth = 10, .width = 1, .classes = 4, .layout = layout};
  const vision::WideResNet on_cpu(options, Rng(0));
  const vision::WideResNet on_gpu(options, Rng(0, comparison.device()));
  keep_relus_from_tipping(on_cpu);
  on_gpu.load_state(on_cpu.state());
  const auto gradients = [](const vision::WideResNet& net, const Tensor& x, const Tensor& labels) {
    Tensors parameters;
    for (const auto& [name, parameter] : net.named_parameters()) parameters.push_back(parameter);
    return grad(nn::cross_entropy(net(x), labels), parameters);
  };
  // The next batch norm all but cancels a bias, so the gradient of one is measured together with its
  // weight's.
  const auto by_layer = [&](const Tensors& all) {
    std::map<std::string, Tensors> layers;
    auto next = all.begin();
    for (const auto& [name, parameter] : on_cpu.named_parameters())
      layers[name.substr(0, name.rfind('.'))].push_back(flatten(next++->to(Device())));
    return layers;
  };
  const auto graph =
      compile([&](const Tensor& x, const Tensor& labels) { return gradients(on_gpu, x, labels); });
  const Rng rng(1);
  for (int step = 0; step < (compiled ? kSteps : 1); ++step) {
    const Tensor noise = rng.uniform({8, 3, 8, 8}, -1, 1);
    const Tensor x = noise + rng.uniform({8, 3, 1, 1}, -1, 1);
    const Tensor labels = rng.integers({8}, 4);
    const Tensor sent[] = {x.to(comparison.device()), labels.to(comparison.device())};
    set_precision(precision);
    const Tensors actual = compiled ? graph(sent[0], sent[1]) : gradients(on_gpu, sent[0], sent[1]);
    set_precision(Precision::fp32);
    const auto expected = by_layer(gradients(on_cpu, x, labels));
    for (const auto& [layer, parts] : by_layer(actual))
      comparison.lengths("the gradient of " + layer, concatenate(parts), concatenate(expected.at(layer)),
                         tolerance);
  }
  for (const auto& [name, expected] : on_cpu.state()) {
    if (name.find("running") != std::string::npos)
      comparison.elements(on_gpu.state().at(name), expected, tolerance / 10);
  }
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
  constexpr Setting kSettings[] = {
      {Precision::fp32, "auto", false, 1e-3}, {Precision::fp32, "auto", true, 1e-3},
      {Precision::fp32, "nhwc", true, 1e-3},  {Precision::tf32, "auto", true, 2e-2},
      {Precision::bf16, "auto", false, 0.1},  {Precision::bf16, "auto", true, 0.1}};
  for (const Setting& s : kSettings) {
    if (!can_run(comparison, s.precision)) continue;
    comparison.of(
        fmt::format("WRN-10-1 in {}, layout {}, {}", to_string(s.precision), s.layout, mode_name(s.compiled)),
        [&] {
          compare_gradients(comparison, s.precision, parse_image_layout(s.layout), s.compiled, s.tolerance);
        });
  }
}

}  // namespace tachy::check
