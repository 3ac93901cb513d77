// Large gradients that would be a view or another tensor are deferred copies.

#include <functional>
#include <thread>

#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/indexing.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

const Shape kDeferredShape{200, 200};

bool is_still_deferred(const Tensor& x) { return detail::impl_of(x).storage->is_deferred; }

/// The gradients of a sum of two tensors, which both equal `weight`.
std::vector<Tensor> gradients_of_addition(const Tensor& weight) {
  const Tensor a = zeros(weight.shape());
  const Tensor b = zeros(weight.shape());
  return vjp({a + b}, {weight}, {a, b});
}

bool holds_only(const Tensor& x, double value) { return all(x == value).item<bool>(); }

TEST_CASE("a write to a deferred gradient or to its source changes no other tensor") {
  const std::vector<std::function<void(const Tensor&)>> writes{
      [](const Tensor& x) { x.assign(x + 4); },
      [](const Tensor& x) { x[0][0].assign(7); },
      [](const Tensor& x) {
        set_item(x, {0, 0}, 7);
      },
      [](const Tensor& x) { put(x, zeros({1}, DType::int64), 7); },
      [](const Tensor& x) { x.copy_from(std::vector<float>(x.numel(), 7)); },
      [](const Tensor& x) { compile([](const Tensor& own) { own.assign(own + 4); })(x); },
      [](const Tensor& x) { compile([x] { x.assign(x + 4); })(); },
      [](const Tensor& x) {
        detail::share_memory(x);
        *static_cast<float*>(detail::address_of(x)) = 7;
      }};
  for (const auto& write : writes) {
    for (size_t written = 0; written < 2; ++written) {
      const Tensor weight = full(kDeferredShape, 3);
      const std::vector gradients = gradients_of_addition(weight);
      REQUIRE(is_still_deferred(gradients[0]));
      const std::array pair{weight, gradients[0]};
      write(pair[written]);
      CHECK(pair[written][0][0].item<float>() == 7);
      CHECK(holds_only(pair[1 - written], 3));
      CHECK(holds_only(gradients[1], 3));
    }
  }
}

TEST_CASE("a program that was recorded earlier makes the deferred copies of what it writes") {
  const Tensor weight = zeros(kDeferredShape);
  const auto count = compile([weight] { weight.assign(weight + 1); });
  for (int calls = 0; calls < 4; ++calls) {
    const Tensor gradient = gradients_of_addition(weight)[0];
    count();
    CHECK(holds_only(gradient, calls));
  }
}

TEST_CASE("elementwise ops read the source of a deferred gradient, and all else reads its copy") {
  const Tensor x = Rng(0).normal(kDeferredShape);
  const Tensor weight = Rng(1).normal({200});
  const Tensor expected = clone(broadcast_to(unsqueeze(weight, 1), kDeferredShape));
  const auto gradient = [&] { return vjp({sum(x, 1)}, {weight}, {x})[0]; };
  const Tensor g = gradient();
  CHECK(g.is_contiguous());
  check_close(x - g * g, x - expected * expected, 0);
  CHECK(is_still_deferred(g));
  check_close(g + transpose(g), expected + transpose(expected), 0);
  CHECK(!is_still_deferred(g));
  check_close(matmul(gradient(), x), matmul(expected, x), 0);
  check_close(gradients_of_addition(gradient())[1], expected, 0);
  check_close(grad(sum(gradient() * x), weight), sum(x, 1), 1e-5);

  const Tensor other = zeros_like(x);
  const Tensor both = stack({expected, x}, 2);
  const std::vector parts = vjp({stack({x, other}, 2)}, {both}, {x, other});
  check_close(parts[0] - parts[1], expected - x, 0);
  both.assign(0);
  check_close(parts[1], x, 0);

  const Tensor written = gradient();
  written[3][4].assign(9);
  expected[3][4].assign(9);
  check_close(written, expected, 0);
}

TEST_CASE("one thread may write to a weight while another reads its deferred gradient") {
  for (int round = 0; round < 10; ++round) {
    const Tensor weight = full(kDeferredShape, 3);
    const Tensor gradient = detach(gradients_of_addition(weight)[0]);
    const std::jthread writer([&] { weight.assign(7); });
    CHECK(holds_only(gradient, 3));
  }
}

}  // namespace
}  // namespace tachy::testing
