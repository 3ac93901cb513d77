#include <tachy/core/cpu.h>
#include <tachy/nn/layers.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// Two networks that learn from each other's outputs, so that the two lanes synchronise within a step.
struct CoupledNetworks {
  explicit CoupledNetworks(int threads) { set_num_threads(threads); }
  ~CoupledNetworks() { set_num_threads(0); }
  CoupledNetworks(const CoupledNetworks&) = delete;
  CoupledNetworks& operator=(const CoupledNetworks&) = delete;

  Tensor update(const Tensor& index) {
    const Tensor x = take(data, index) + 0.1 * rng.normal({48, 8});
    const Tensor a = first(x);
    const Tensor b = second(x);
    const Tensor loss = mean(square(a - detach(b) - 1)) + mean(square(b - 0.5 * detach(a)));
    first_adam.minimize(loss);
    second_adam.minimize(loss);
    return loss;
  }

  Rng rng{0};
  Tensor data = rng.normal({48, 8});
  nn::Mlp first{{8, 64, 64, 1}, nn::Activation::relu, rng};
  nn::Mlp second{{8, 64, 64, 1}, nn::Activation::relu, rng};
  nn::Adam first_adam{first.parameters()};
  nn::Adam second_adam{second.parameters()};
  Compiled<Tensor(Tensor)> step{[this](const Tensor& index) { return update(index); }};
};

TEST_CASE("independent branches take two lanes, and give the same bits as one thread") {
  const auto train = [](int threads, int later_threads) {
    CoupledNetworks networks(threads);
    std::vector<Tensor> results;
    // Enough calls for the program to try running its lanes both in parallel and in sequence.
    for (int i = 0; i < 60; ++i) {
      if (i == 50) set_num_threads(later_threads);
      results.push_back(networks.step(arange(48)));
    }
    CHECK((networks.step.listing().find("second lane") != std::string::npos) == (threads > 1));
    results.push_back(networks.second(networks.data));
    return results;
  };
  const std::vector<Tensor> alone = train(1, 2);
  CHECK(identical(train(2, 1), alone));
  CHECK(identical(train(3, 2), alone));
}

TEST_CASE("an error in either lane reaches the caller, and the program stays usable") {
  set_num_threads(2);
  const Rng rng(0);
  const std::vector<Tensor> weights{rng.normal({96, 96}), rng.normal({96, 96})};
  const auto both = [&](const Tensor& left, const Tensor& right) {
    const auto branch = [&](const Tensor& w, const Tensor& index) {
      return sum(matmul(take(matmul(w, w), index), w));
    };
    return branch(weights[0], left) + branch(weights[1], right);
  };
  const auto compiled = compile(both);
  const Tensor good = arange(96);
  for (int i = 0; i < 10; ++i) {
    CHECK(identical(compiled(good, good), both(good, good)));
    CHECK_ERROR(compiled(good + i % 2, good + (1 - i % 2)), "index 96 is out of range");
  }
  check_mentions(compiled.listing(), "second lane");
  set_num_threads(0);
}

}  // namespace
}  // namespace tachy::testing
