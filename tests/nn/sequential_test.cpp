#include <tachy/nn/sequential.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("Sequential calls modules and functions in order, and names modules by their position") {
  const Rng rng(0);
  nn::Sequential net{nn::Linear(2, 3, rng), tanh, nn::Sequential{nn::Activation::relu, nn::Linear(3, 1, rng)},
                     [](const Tensor& x) { return x + 1; }};
  net.append(nn::Dropout(0.5, rng));
  CHECK(net.size() == 5);
  std::string names;
  for (const auto& entry : net.state()) names += entry.first + " ";
  CHECK(names == "0.bias 0.weight 2.1.bias 2.1.weight 4.rng ");

  const Rng same(0);
  const nn::Linear first(2, 3, same);
  const nn::Linear second(3, 1, same);
  const Tensor x = rng.normal({20, 2});
  const nn::Sequential moved = std::move(net);
  CHECK(any(moved(x) == 0).item<bool>());
  moved.eval();
  CHECK(identical(moved(x), second(relu(tanh(first(x)))) + 1));
  CHECK(identical(nn::Sequential()(x), x));
}

}  // namespace
}  // namespace tachy::testing
