// An autoencoder finds the two numbers behind each of a family of curves. It is then saved and loaded.
//
//   autoencoder [FILE]

#include <iostream>

#include <tachy/tachy.h>

using namespace tachy;

constexpr int64_t kPoints = 16;

/// A bump in each row, of a random place and height.
Tensor bumps(int64_t count, const Rng& rng) {
  const Tensor place = rng.uniform({count, 1}, -1, 1);
  const Tensor height = rng.uniform({count, 1}, 0.5, 1.5);
  return height * exp(-8 * square(linspace(-1, 1, kPoints) - place));
}

struct Autoencoder : nn::Module {
  Autoencoder(int64_t code_size, const Rng& rng)
      : encoder(add_module("encoder", nn::Mlp({kPoints, 32, code_size}, nn::Activation::tanh, rng))),
        decoder(add_module("decoder", nn::Mlp({code_size, 32, kPoints}, nn::Activation::tanh, rng))) {}

  Tensor operator()(const Tensor& x) const { return decoder(encoder(x)); }

  nn::Mlp encoder;
  nn::Mlp decoder;
};

int main(int argc, char** argv) {
  const Rng rng(0);
  const Autoencoder net(2, rng);
  nn::Adam adam(net.parameters());

  const auto train_step = compile([&] {
    const Tensor x = bumps(64, rng);
    Tensor loss = nn::mse_loss(net(x), x);
    adam.step(grad(loss, net.parameters()));
    return loss;
  });

  const int steps = 3000;
  const nn::Schedule rate = nn::cosine_schedule(2e-2, 0, steps);
  for (int step = 0; step < steps; ++step) {
    adam.set_learning_rate(rate(step));
    const Tensor loss = train_step();
    if (step % 500 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }

  const char* path = argc > 1 ? argv[1] : "autoencoder.safetensors";
  save_safetensors(path, {net.state()});
  const Autoencoder loaded(2, rng);
  loaded.load_state(load_safetensors(path).tensors);

  const Tensor x = bumps(1000, rng);
  const auto lost = (nn::mse_loss(loaded(x), x) / mean(variance(x, 0))).item<float>();
  std::cout << "share of the variance lost on new curves: " << lost << '\n';
  return lost < 0.02 ? 0 : 1;
}
