// A custom training loop, data-parallel on any number of ranks:
//
//   mpirun -np 3 data_parallel

#include <iostream>

#include <tachy/tachy.h>

using namespace tachy;

int main() {
  join_ranks();
  const Rng rng(0);
  const nn::Mlp net({8, 64, 64, 1}, nn::Activation::relu, rng);
  auto adam = nn::data_parallel(nn::Adam(net.parameters(), {.learning_rate = 3e-3}));

  const auto train_step = compile([&](Tensor x, Tensor y) {
    const Tensor loss = nn::mse_loss(net(x), y);
    adam.minimize(loss);
    return mean_over_ranks(loss);
  });

  float loss = 0;
  for (int step = 0; step < 500; ++step) {
    const Tensor x = rng.normal({128, 8});
    const Tensor y = sum(tanh(x), 1, true);
    const Shard shard(x.size(0));
    loss = train_step(shard(x), shard(y)).item<float>();
  }
  if (this_rank() == 0) std::cout << "loss " << loss << " on " << rank_count() << " ranks\n";
  return loss < 0.1 ? 0 : 1;
}
