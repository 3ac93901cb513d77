// The compiled calls that bench/python_speed.py also makes from Python.

#include <benchmark/benchmark.h>

#include <tachy/tachy.h>

namespace tachy::bench {
namespace {

void call_add(benchmark::State& state) {
  const Tensor x = ones({8});
  const Tensor y = ones({8});
  const auto add = compile([](const Tensor& a, const Tensor& b) { return a + b; });
  for ([[maybe_unused]] auto turn : state) add(x, y);
}
BENCHMARK(call_add);

void call_policy(benchmark::State& state) {
  const nn::Mlp net({8, 64, 64, 2}, nn::Activation::tanh, Rng(0));
  const Tensor x = ones({1, 8});
  const auto policy = compile([&](const Tensor& observation) { return net(observation); });
  for ([[maybe_unused]] auto turn : state) policy(x);
}
BENCHMARK(call_policy);

void call_train_step(benchmark::State& state) {
  const Rng rng(0);
  const nn::Mlp net({8, 16, 16, 2}, nn::Activation::tanh, rng);
  nn::Adam adam(net.parameters());
  const Tensor inputs = rng.normal({16, 8});
  const Tensor targets = rng.normal({16, 2});
  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    Tensor loss = nn::mse_loss(net(x), y);
    adam.step(grad(loss, net.parameters()));
    return loss;
  });
  for ([[maybe_unused]] auto turn : state) step(inputs, targets);
}
BENCHMARK(call_train_step);

}  // namespace
}  // namespace tachy::bench
