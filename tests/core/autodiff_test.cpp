#include <cmath>

#include <tachy/core/custom_op.h>

#include "core/sliced_loops.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

TEST_CASE("derivatives of any order") {
  const Tensor x = full({}, 0.7, DType::float64);
  Tensor y = exp(2 * x);
  for (int order = 1; order <= 5; ++order) {
    y = grad(y, x);
    check_close(y, std::pow(2, order) * exp(2 * x), 1e-12);
  }
}

TEST_CASE("what the output does not depend on gets zeros") {
  const Tensor x = ones({2});
  const Tensor unused = ones({3});
  const Tensors gradients = grad(sum(x * detach(3 * x)), {x, unused});
  check_close(gradients[0], {3, 3});
  check_close(gradients[1], {0, 0, 0});
}

TEST_CASE("an intermediate result can be differentiated against, together with its input") {
  const Tensor x = full({}, 3);
  const Tensor y = 2 * x;
  check_close(stack(grad(square(y), {x, y})), {24, 12});
}

TEST_CASE("a chain of a million additions is differentiated and destroyed") {
  const Tensor x = ones({});
  Tensor y = x;
  for (int i = 0; i < 1'000'000; ++i) y = y + x;
  CHECK(grad(y, x).item<float>() == 1'000'001);
}

TEST_CASE("the gradient of a loop over slices or lookups matches finite differences, to third order") {
  const Rng rng(0);
  const Tensor x = rng.normal({11, 4, 6}).to(DType::float64);
  for (const auto& entry : kReadParts) {
    CAPTURE(entry.first);
    std::function<Tensor(const Tensor&)> f = [&](const Tensor& y) { return loop_loss(entry.second, y); };
    for (int order = 1; order <= 3; ++order) {
      const Tensor direction = rng.normal(x.shape()).to(DType::float64);
      const auto slope = [f, direction](const Tensor& y) { return sum(grad(f(y), y) * direction); };
      check_close(slope(x), (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6, 1e-6);
      f = slope;
    }
  }
}

TEST_CASE(
    "the gradients of many slices reach a strided, broadcast or computed tensor, and a requested view") {
  const Tensor x = Rng(0).normal({6, 6});
  const auto squares = [](const Tensor& rows) {
    Tensor total = zeros({});
    for (int64_t t = 0; t < rows.size(0); ++t) total += sum(square(rows[t]));
    return total;
  };
  const Tensor strided = detach(transpose(slice(x, 0, 0, 6, 2)));
  check_close(grad(squares(strided), strided), 2 * strided);
  check_close(grad(squares(flatten(transpose(detach(x)))) + squares(flatten(transpose(x))), x), 2 * x);
  const Tensor transposed = detach(transpose(x));
  check_close(grad(squares(flatten(transpose(transposed))), transposed), 2 * transposed);
  check_close(grad(squares(broadcast_to(x, {5, 6, 6})), x), 10 * x);
  check_close(grad(squares(3 * x), x), 18 * x);

  const Tensor view = transpose(x);
  const Tensor row = x[1];
  const Tensors gradients = grad(squares(view) + squares(x) + sum(row), {x, view, row});
  check_close(gradients[0], 4 * x + unsqueeze(arange(6) == 1, 1));
  check_close(gradients[1], 2 * view);
  check_close(gradients[2], ones({6}));

  const Tensor gradient = grad(squares(x), x);
  const Tensor total = sum(gradient);
  gradient.assign(0);
  CHECK_ERROR(grad(total, x), "overwritten");
}

TEST_CASE("backward over an overwritten value throws") {
  const Tensor x = ones({2});
  const Tensor loss = sum(square(x));
  x[0].assign(5);
  CHECK_ERROR(grad(loss, x), "overwritten");

  const Tensor y = exp(x);
  const Tensor total = sum(y);
  y.assign(0);
  CHECK_ERROR(grad(total, x), "overwritten");
}

TEST_CASE("grad refuses what has no gradient") {
  const Tensor x = ones({2});
  CHECK_ERROR(grad(x, x), "one element");
  CHECK_ERROR(grad(sum(x), arange(2)), "floating-point");
  const Tensor frozen = [&] {
    const NoGrad no_history;
    return sum(x);
  }();
  CHECK_ERROR(grad(frozen, x), "NoGrad");
  CHECK_ERROR(grad(2 * frozen, x), "NoGrad");
  check_close(grad(frozen * sum(x), x), {2, 2});
}

TEST_CASE("a custom op uses its own gradient") {
  const CustomOp straight_through{"round", [](const Tensors& x) -> Tensors { return {round(x[0])}; },
                                  [](const Tensors&, const Tensors&, const Tensors& g) { return g; }};
  const Tensor x = Tensor::from({0.2, 1.7});
  check_close(grad(sum(square(straight_through({x})[0])), x), {0, 4});
}

TEST_CASE("an op without a derivative says so, at either order") {
  const auto opaque = [](const Tensor& x) {
    return host_kernel("opaque", {x}, {{x.shape()}},
                       [](std::span<const HostArray> in, std::span<HostArray> out) {
                         out[0].values<float>()[0] = in[0].values<float>()[0];
                       })[0];
  };
  const Tensor x = full({}, 3);
  CHECK_ERROR(grad(opaque(x), x), "'opaque' has no derivative");

  CustomOp op{"half square", [](const Tensors& in) -> Tensors { return {square(in[0]) / 2}; }, {}};
  CHECK_ERROR(grad(op({x})[0], x), "'half square' has no gradient");
  op.gradient = [&](const Tensors& in, const Tensors&, const Tensors& g) -> Tensors {
    return {g[0] * opaque(in[0])};
  };
  const Tensor slope = grad(op({x})[0], x);
  check_close(slope, {3});
  CHECK_ERROR(grad(slope, x), "has no derivative");
  op.gradient = [](const Tensors&, const Tensors&, const Tensors&) -> Tensors { return {ones({2})}; };
  CHECK_ERROR(grad(op({x})[0], x), "differ in shape");
}

}  // namespace
}  // namespace tachy::testing
