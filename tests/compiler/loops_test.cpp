// A user's own loop over time.

#include <algorithm>
#include <functional>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/shared_memory.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

/// A gated recurrence over x[0], [length, batch, 2 * width], with the weight x[1], [2 * width, width].
Tensor gated_loop(const Tensors& x,
                  const std::function<Tensor(const Tensor& state, const Tensor& weight)>& multiply) {
  const int64_t width = x[1].size(1);
  Tensor state = ones({x[0].size(1), width}, x[0].dtype());
  Tensors states;
  for (int64_t t = 0; t < x[0].size(0); ++t) {
    const Tensors gates = split(x[0][t] + multiply(state, x[1]), {width, width}, 1);
    state = states.emplace_back(sigmoid(gates[0]) * tanh(gates[1]));
  }
  return sum(square(stack(states)));
}

Tensor by_right_factor(const Tensor& state, const Tensor& weight) { return matmul(state, transpose(weight)); }

Tensors gated_loop_inputs(int64_t length, int64_t batch, int64_t width, DType dtype = DType::float32) {
  const Rng rng(0);
  return {rng.normal({length, batch, 2 * width}).to(dtype), (rng.normal({2 * width, width}) / 4).to(dtype)};
}

TEST_CASE(
    "the products of a loop give their weight its gradient together, on either side and to second order") {
  const auto gradients = [](const Tensors& x, const auto& multiply) {
    const Tensors first = grad(gated_loop(x, multiply), x);
    const Tensors second = grad(sum(square(first[0])) + sum(square(first[1])), x);
    return Tensors{first[0], first[1], second[0], second[1]};
  };
  const Tensors x = gated_loop_inputs(7, 2, 8, DType::float64);
  const Tensors expected = gradients(
      x, [](const Tensor& state, const Tensor& weight) { return sum(unsqueeze(state, 1) * weight, 2); });
  const auto by_left_factor = [](const Tensor& state, const Tensor& weight) {
    return transpose(matmul(weight, transpose(state)));
  };
  for (const Tensors& actual : {gradients(x, by_right_factor), gradients(x, by_left_factor)}) {
    for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 1e-10);
  }

  // A transpose that all steps share has a gradient of its own, if that is asked for.
  const Tensor shared = transpose(x[1]);
  const Tensor loss =
      gated_loop(x, [&](const Tensor& state, const Tensor&) { return matmul(state, shared); });
  const Tensors both = grad(loss, {x[1], shared});
  check_close(both[0], expected[1], 1e-10);
  check_close(transpose(both[1]), expected[1], 1e-10);
}

TEST_CASE("a loop with more rows than one pool holds sums all its products") {
  const Tensors x = gated_loop_inputs(70, 16, 32);
  const auto batched = [](const Tensor& state, const Tensor& weight) {
    return matmul(unsqueeze(state, 0), unsqueeze(transpose(weight), 0))[0];
  };
  check_close(grad(gated_loop(x, by_right_factor), x[1]), grad(gated_loop(x, batched), x[1]), 1e-4);
}

TEST_CASE("a compiled loop has one product for its weight's gradient, and copies few of its steps") {
  const auto gradients = [](const Tensors& x) { return grad(gated_loop(x, by_right_factor), x); };
  const Tensors x = gated_loop_inputs(20, 2, 16);
  const auto compiled = compile(gradients);
  CHECK(identical(compiled(x), gradients(x)));
  const std::vector<OpProfile> ops = compiled.profile();
  CHECK(std::ranges::count(ops, "matmul", &OpProfile::name) <= 2 * 20);
  CHECK(std::ranges::count(ops, "concatenate", &OpProfile::name) <= 1);
  CHECK(std::ranges::count(ops, "copy", &OpProfile::name) <= 2);
}

TEST_CASE("sharing a loop's weight with another library changes no bit of its gradient") {
  const auto gradients = [](const Tensors& x) { return grad(gated_loop(x, by_right_factor), x); };
  const Tensors x = gated_loop_inputs(20, 2, 16);
  const Tensors expected = gradients(x);
  detail::share_memory(x[1]);
  CHECK(identical(gradients(x), expected));
  CHECK(identical(compile(gradients)(x), expected));
}

TEST_CASE("a part that is computed in a concatenation's memory keeps its value") {
  const auto function = [](const Tensor& x) {
    const Tensor a = tanh(x);
    const Tensor b = matmul(x, x);
    const Tensor c = exp(x);
    const Tensor rows = concatenate({a, b, a, x});
    const Tensor columns = concatenate({c, sin(x), b}, 1);
    const Tensor overwritten = concatenate({a, b});
    overwritten.assign(overwritten * 2);
    return Tensors{rows * 2, columns, concatenate({a, b}) + overwritten, c * b, sum(a, 0)};
  };
  const Tensor x = Rng(0).normal({16, 16});
  const auto compiled = compile(function);
  for (int call = 0; call < 2; ++call) CHECK(identical(compiled(x), function(x)));
}

TEST_CASE("two long loops take a lane each, between large ops that run alone") {
  const Tensors x = gated_loop_inputs(80, 16, 32);
  const Tensor large = Rng(1).normal({320, 320});
  const auto gradients = [&](const Tensors& y) {
    const Tensor scale = tanh(mean(matmul(large, large * y[1][0][0])));
    const Tensor loss =
        gated_loop({y[0] * scale, y[1]}, by_right_factor) + gated_loop({y[0], -y[1]}, by_right_factor);
    return grad(loss, y);
  };
  set_num_threads(2);
  const auto compiled = compile(gradients);
  const Tensors expected = gradients(x);
  for (int call = 0; call < 3; ++call) CHECK(identical(compiled(x), expected));
  set_num_threads(0);
  int64_t in_second_lane = 0;
  const std::vector<OpProfile> ops = compiled.profile();
  for (const OpProfile& op : ops) {
    if (op.description.find("second lane") == std::string::npos) continue;
    ++in_second_lane;
    CHECK(op.flops < 1e7);
  }
  CHECK(ops.size() > 600);
  CHECK(in_second_lane > std::ssize(ops) / 4);
}

}  // namespace
}  // namespace tachy::testing
