#include <cmath>

#include <tachy/core/cpu.h>
#include <tachy/core/ops/recurrent.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// The states of an LSTM, with four gates, or of a GRU, and the gradients of all four inputs.
std::vector<Tensor> states_and_gradients(const std::vector<Tensor>& x, const Tensor& starts = {}) {
  std::vector<Tensor> results;
  if (x[1].size(0) == 4 * x[1].size(1)) {
    const auto [hiddens, cells] = detail::lstm_states(x[0], x[1], x[2], x[3], starts);
    results = {hiddens, cells};
  } else {
    results = {detail::gru_states(x[0], x[1], x[2], x[3], starts)};
  }
  for (const Tensor& gradient : grad(sum(square(results.front())) + sum(results.back()), x))
    results.push_back(gradient);
  return results;
}

std::vector<Tensor> recurrence_inputs(int64_t gates, int64_t length, int64_t batch, int64_t hidden) {
  const Rng rng(0);
  return {rng.normal({length, batch, gates * hidden}),
          rng.normal({gates * hidden, hidden}) / std::sqrt(hidden), rng.normal({batch, hidden}),
          rng.normal(gates == 4 ? Shape(batch, hidden) : Shape{3 * hidden})};
}

std::vector<Tensor> all_as(std::vector<Tensor> tensors, DType dtype) {
  for (Tensor& x : tensors) x = x.to(dtype);
  return tensors;
}

TEST_CASE("the recurrent kernels agree with float64, and give the same bits on any number of threads") {
  // These are shared by units, by rows, and not at all; the weight of the last two is not packed.
  for (const Shape& sizes : {Shape(3, 2, 210), Shape(3, 51, 35), Shape(2, 1, 17), Shape(1, 7, 5)}) {
    const Tensor some = Rng(1).uniform({sizes[0], sizes[1]}) < 0.4;
    for (const auto& variant : {std::pair(3, Tensor()), {4, Tensor()}, {3, some}, {4, some}}) {
      CAPTURE(to_string(sizes));
      const int64_t gates = variant.first;
      const Tensor& starts = variant.second;
      const std::vector<Tensor> x = recurrence_inputs(gates, sizes[0], sizes[1], sizes[2]);
      const std::vector<Tensor> expected =
          all_as(states_and_gradients(all_as(x, DType::float64), starts), DType::float32);
      on_each_instruction_set([&] {
        set_num_threads(1);
        const std::vector<Tensor> alone = states_and_gradients(x, starts);
        for (size_t i = 0; i < alone.size(); ++i) check_close(alone[i], expected[i], 1e-4);
        set_num_threads(3);
        CHECK(identical(states_and_gradients(x, starts), alone));
      });
    }
  }
  set_num_threads(0);
}

TEST_CASE("the recurrent kernels have second derivatives, and take bfloat16") {
  const auto second = [](const std::vector<Tensor>& x) {
    Tensor loss = zeros({}, x[0].dtype());
    for (const Tensor& result : states_and_gradients(x)) loss += sum(square(result));
    return grad(loss, x);
  };
  for (const int64_t gates : {3, 4}) {
    const std::vector<Tensor> x = recurrence_inputs(gates, 4, 2, 3);
    const std::vector<Tensor> expected = all_as(second(all_as(x, DType::float64)), DType::float32);
    const std::vector<Tensor> actual = second(x);
    const std::vector<Tensor> precise = states_and_gradients(x);
    const std::vector<Tensor> rough = states_and_gradients(all_as(x, DType::bfloat16));
    for (size_t i = 0; i < x.size(); ++i) {
      check_close(actual[i], expected[i], 1e-3);
      check_close(rough[i].to(DType::float32), precise[i], 0.1);
    }
  }
}

TEST_CASE("a NaN in a recurrence stays in its own sequence") {
  for (const int64_t gates : {3, 4}) {
    const std::vector<Tensor> x = recurrence_inputs(gates, 3, 2, 5);
    const Tensor clean = states_and_gradients(x).front();
    x[0][1][0].assign(std::nan(""));
    const Tensor states = states_and_gradients(x).front();
    CHECK(identical(slice(states, 1, 1), slice(clean, 1, 1)));
    CHECK(identical(states[2][0], full({5}, std::nan(""))));
  }
}

}  // namespace
}  // namespace tachy::testing
