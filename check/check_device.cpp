// The parts of `tachy check`. Each runs the same ops or training steps on a GPU and on the CPU.

#include <tachy/check/check_device.h>
#include <tachy/check/op_inputs.h>
#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/device/self_test.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>
#include <tachy/rl/sac.h>
#include <tachy/vision/wide_resnet.h>

namespace tachy {
namespace {

using namespace check;
using Comparison = experiment::detail::DeviceComparison;

void compare_self_test(Comparison& comparison) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16})
    experiment::detail::run_self_test(comparison, precision);
}

/// The tolerance of float32 allows for long sums and for Winograd, which a GPU may select.
double tolerance_of(DType dtype) {
  return dtype == DType::float64 ? 1e-11 : dtype == DType::float32 ? 1e-4 : 3e-2;
}

void compare_case(Comparison& comparison, const OpCase& op, bool with_bfloat16_gradients) {
  using Function = std::function<Tensors(const Tensors&)>;
  const Function value = [&](const Tensors& x) { return Tensors{op.op(x)}; };
  const Function with_gradients = [&, differentiable = is_differentiable(op)](const Tensors& x) {
    Tensors results = value(x);
    if (!differentiable) return results;
    for (const Tensor& gradient : grad(score(results.front()), floating(x))) results.push_back(gradient);
    return results;
  };
  const auto compare = [&](const char* how, const Function& on_gpu, const Function& on_cpu, DType dtype,
                           Storage storage, uint64_t seed) {
    if (dtype == DType::bfloat16 && !comparison.supports(Precision::bf16)) return;
    const std::string name = fmt::format("{} of {} in {}, {}", op.name, to_string(Shape(op.inputs[0].shape)),
                                         to_string(dtype), how);
    comparison.run(name, [&] {
      const std::vector<Array> arrays = draw(op, seed);
      const Tensors expected = on_cpu(tensors_of(op, arrays, dtype, storage));
      const Tensors actual = on_gpu(tensors_of(op, arrays, dtype, storage, comparison.device()));
      for (size_t i = 0; i < expected.size(); ++i)
        comparison.check_elements(actual[i], expected[i], tolerance_of(dtype));
    });
  };
  compare("eagerly", with_gradients, with_gradients, DType::float32, Storage::spaced, 0);
  compare("eagerly", with_gradients, with_gradients, DType::float64, Storage::reversed_axes, 1);
  compare("eagerly", value, value, DType::bfloat16, Storage::dense, 2);
  const auto compiled = compile(with_gradients);
  compare("compiled", std::cref(compiled), with_gradients, DType::float32, Storage::dense, 3);
  compare("as a graph", std::cref(compiled), with_gradients, DType::float32, Storage::dense, 4);
  if (with_bfloat16_gradients)
    compare("compiled", std::cref(compiled), with_gradients, DType::bfloat16, Storage::dense, 5);
}

void compare_op_table(Comparison& comparison) {
  for (const OpCase& op : op_cases()) compare_case(comparison, op, false);
}

void compare_large_ops(Comparison& comparison) {
  for (const OpCase& op : large_op_cases())
    compare_case(comparison, op, op.name.starts_with("conv2d") || op.name.starts_with("batch_norm"));
}

void compare_precisions(Comparison& comparison) {
  // There is no ReLU, which rounding could flip.
  const auto layers = [](const Rng& rng) {
    const Tensors x{rng.uniform({8, 16, 8, 8}, -2, 2), rng.uniform({16, 16, 3, 3}, -0.2, 0.2),
                    rng.uniform({16}, -2, 2), rng.uniform({8, 16, 8, 8}, -2, 2)};
    const Tensor y = conv2d(x[0], x[1], {.padding = 1});
    const Tensor z = batch_norm(y, x[2], x[2], zeros_like(x[2]), ones_like(x[2]));
    const Tensor product = matmul(flatten(x[0], 1), transpose(flatten(x[3], 1)));
    Tensors results = grad(sum(z * x[3]) + sum(square(product)) / 1e3, x);
    results.insert(results.end(), {y.to(DType::float32), z.to(DType::float32), product});
    return results;
  };
  for (const Precision precision : {Precision::tf32, Precision::bf16}) {
    comparison.run_steps("a convolution, batch norm and product", precision,
                         precision == Precision::tf32 ? 5e-3 : 3e-2,
                         [&](const Rng& rng) { return std::bind_front(layers, rng); });
  }
}

void compare_random_numbers(Comparison& comparison) {
  comparison.run_steps("uniform and integer draws", Precision::fp32, 0, [](const Rng& rng) {
    return [=] {
      return Tensors{rng.uniform({1031}), rng.uniform({7}, DType::float64), rng.integers({601}, 1'000'003),
                     rng.split().uniform({5})};
    };
  });
  comparison.run_steps("normal draws", Precision::fp32, 1e-5, [](const Rng& rng) {
    return [=] { return Tensors{rng.normal({1027}), rng.normal({9}, DType::float64)}; };
  });
}

/// The first call of a compiled function queues its ops, the second captures them, and the third only
/// replays.
constexpr int kSteps = 3;

const char* mode_name(bool compiled) { return compiled ? "as a graph" : "eagerly"; }

/// Trains an MLP on both devices. Each step has its own batch and learning rate, to expose a CUDA graph that
/// freezes either.
template <class Optimizer, class Options>
void compare_optimizer(Comparison& comparison, const char* name, const Options& options) {
  const auto mlp = [](Device device) {
    return nn::Mlp({9, 130, 11, 4}, nn::Activation::tanh, Rng(0, device));
  };
  const NamedTensors start = snapshot(mlp(Device()).state());
  const auto train = [&](Device device, bool compiled) {
    const nn::Mlp net = mlp(device);
    net.load_state(start);
    Optimizer optimizer(net.parameters(), options);
    const auto step = [&](const Tensor& x, const Tensor& labels) {
      optimizer.minimize(nn::cross_entropy(net(x), labels));
    };
    const auto graph = compile(step);
    const Rng rng(1);
    for (int i = 0; i < kSteps; ++i) {
      const Tensor x = rng.normal({16, 9}).to(device);
      const Tensor labels = rng.integers({16}, 4).to(device);
      compiled ? graph(x, labels) : step(x, labels);
      optimizer.set_learning_rate(2 * optimizer.learning_rate());
    }
    return net.state();
  };
  for (const bool compiled : {false, true}) {
    comparison.run(fmt::format("{}, {}", name, mode_name(compiled)), [&] {
      comparison.check_updates(start, train(comparison.device(), compiled), train(Device(), compiled), 5e-3);
    });
  }
}

/// Sets each batch norm to hold a channel five standard deviations above or below zero. One ReLU flipped by
/// rounding would move a gradient by 4%, and hide an error of that size. The large ops test ReLUs
/// elementwise.
void keep_relus_away_from_zero(const vision::WideResNet& net) {
  const auto is_open = [](int64_t channels) { return (sin(arange(channels)) < 0.8).to(DType::float32); };
  for (const auto& [name, parameter] : net.named_parameters()) {
    if (parameter.rank() == 4) {
      // A convolution must cancel those offsets, or at its padded edges they would dominate the signal.
      const Tensor open = reshape(is_open(parameter.size(1)), {-1, 1, 1});
      parameter.assign(parameter - open * sum(parameter * open, 1, true) / sum(open));
    } else if (name.find("bn") != std::string::npos) {
      name.ends_with("weight") ? parameter.assign(0.25)
                               : parameter.assign(2.5 * is_open(parameter.numel()) - 1.25);
    }
  }
}

/// Compares a Wide ResNet's gradients. Each step has the same weights and a new batch.
void compare_gradients(Comparison& comparison, Precision precision, ImageLayout layout, bool compiled,
                       double tolerance) {
  const vision::WideResNetOptions options{.depth = 10, .width = 1, .classes = 4, .layout = layout};
  const vision::WideResNet on_cpu(options, Rng(0));
  const vision::WideResNet on_gpu(options, Rng(0, comparison.device()));
  keep_relus_away_from_zero(on_cpu);
  on_gpu.load_state(on_cpu.state());
  const auto gradients = [](const vision::WideResNet& net, const Tensor& x, const Tensor& labels) {
    Tensors parameters;
    for (const auto& [name, parameter] : net.named_parameters()) parameters.push_back(parameter);
    return grad(nn::cross_entropy(net(x), labels), parameters);
  };
  // The next batch norm nearly cancels a bias, so its gradient is compared together with the weight's.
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
      comparison.check_norm("the gradient of " + layer, concatenate(parts), concatenate(expected.at(layer)),
                            tolerance);
  }
  for (const auto& [name, expected] : on_cpu.state()) {
    if (name.find("running") != std::string::npos)
      comparison.check_elements(on_gpu.state().at(name), expected, tolerance / 10);
  }
}

void compare_optimisers(Comparison& comparison) {
  compare_optimizer<nn::Adam>(comparison, "Adam", nn::AdamOptions{.weight_decay = 0.1});
  compare_optimizer<nn::AdamW>(comparison, "AdamW", nn::AdamWOptions{.weight_decay = 2});
  compare_optimizer<nn::Sgd>(comparison, "SGD", nn::SgdOptions{.learning_rate = 0.1, .weight_decay = 0.1});
  compare_optimizer<nn::Sgd>(comparison, "SGD with momentum",
                             nn::SgdOptions{.learning_rate = 0.1, .momentum = 0.5});
  compare_optimizer<nn::Sgd>(
      comparison, "SGD with Nesterov momentum",
      nn::SgdOptions{.learning_rate = 0.002, .momentum = 0.9, .nesterov = true, .weight_decay = 5e-4});
}

void compare_sac(Comparison& comparison) {
  constexpr int kWarmUp = 20;
  for (const bool compiled : {false, true}) {
    comparison.run(fmt::format("SAC, {}", mode_name(compiled)), [&] {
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
      comparison.check_updates(start, on_gpu.state(), on_cpu.state(), 2e-2);
      comparison.check_elements(on_gpu.state().at("buffer.rows"), on_cpu.state().at("buffer.rows"), 1e-4);
    });
  }
}

void compare_wide_resnet(Comparison& comparison) {
  const auto compare = [&](Precision precision, const char* layout, bool compiled, double tolerance) {
    if (!comparison.supports(precision)) return;
    comparison.run(
        fmt::format("WRN-10-1 in {}, layout {}, {}", to_string(precision), layout, mode_name(compiled)),
        [&] { compare_gradients(comparison, precision, parse_image_layout(layout), compiled, tolerance); });
  };
  for (const bool compiled : {false, true}) {
    compare(Precision::fp32, "auto", compiled, 1e-3);
    compare(Precision::bf16, "auto", compiled, 0.1);
  }
  compare(Precision::fp32, "nhwc", true, 1e-3);
  compare(Precision::tf32, "auto", true, 2e-2);
}

constexpr std::pair<const char*, void (*)(Comparison&)> kParts[] = {
    {"self-test", compare_self_test},
    {"ops", compare_op_table},
    {"large-ops", compare_large_ops},
    {"precisions", compare_precisions},
    {"random", compare_random_numbers},
    {"optimisers", compare_optimisers},
    {"sac", compare_sac},
    {"wrn", compare_wide_resnet},
};

}  // namespace

std::vector<std::string> check_names() {
  std::vector<std::string> names;
  for (const auto& [name, compare] : kParts) names.emplace_back(name);
  return names;
}

CheckResult check_device(Device device, const std::string& name) {
  const size_t part = detail::index_of_name("check", name, check_names());
  if (!is_gpu(device)) detail::refuse("the check compares a GPU with the CPU; name one, such as cuda");
  synchronize(device);
  Comparison comparison(device);
  kParts[part].second(comparison);
  return comparison.result();
}

}  // namespace tachy
