// Fits a small network to a noisy function of two inputs, with a compiled training step.

#include <iostream>

#include <tachy/tachy.h>

using namespace tachy;

Tensor truth(const Tensor& x) { return sin(2 * slice(x, 1, 0, 1)) * slice(x, 1, 1, 2); }

int main() {
  Rng rng(0);
  nn::Mlp net({2, 64, 64, 1}, nn::Activation::relu, rng);
  nn::Adam adam(net.parameters());

  auto train_step = compile([&](Tensor x, Tensor y) {
    Tensor loss = nn::mse_loss(net(x), y);
    adam.step(grad(loss, net.parameters()));
    return loss;
  });

  const int steps = 3000;
  const nn::Schedule rate = nn::cosine_schedule(1e-2, 0, steps);
  for (int step = 0; step < steps; ++step) {
    const Tensor x = rng.uniform({128, 2}, -2, 2);
    adam.set_learning_rate(rate(step));
    const Tensor loss = train_step(x, truth(x) + 0.1 * rng.normal({128, 1}));
    if (step % 500 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }

  const Tensor x = rng.uniform({1000, 2}, -2, 2);
  const auto error = nn::mse_loss(net(x), truth(x)).item<float>();
  std::cout << "squared error on new points: " << error << "\n\nThe step ran as:\n" << train_step.listing();
  return error < 0.005 ? 0 : 1;
}
