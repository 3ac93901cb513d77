// Decompositions that no row of the table reaches, and the mechanism itself.

#include <tachy/core/image_ops.h>
#include <tachy/core/ops/internal.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using detail::OpCall;
using detail::OpDef;
using Tensors = std::vector<Tensor>;

TEST_CASE("an op that is only a decomposition runs, compiles and is differentiated twice") {
  struct Power {
    bool operator==(const Power&) const = default;

    double exponent;
  };
  static constexpr OpDef kPower{.name = "power", .decomposition = [](const Tensors& x, const OpCall& call) {
                                  return Tensors{pow(x[0], call.attrs.as<Power>().exponent)};
                                }};
  const auto function = [](const Tensor& x) {
    const Tensor y = detail::apply(kPower, {x}, Power{4}, x.shape(), x.dtype());
    const Tensor slope = grad(y, x);
    return stack({y, slope, grad(slope, x)});
  };
  check_close(function(full({}, 2)), {16, 32, 48});
  check_close(compile(function)(full({}, 2)), {16, 32, 48});
  CHECK_ERROR(detail::apply(kPower, {ones({2})}, Power{2}, {3}, DType::float32), "power: its decomposition");
}

TEST_CASE("an op's own gradient is used where the op is decomposed") {
  static constexpr OpDef kStraightThrough{
      .name = "straight_through",
      .gradient = [](const detail::GradContext& c) { return Tensors{c.grad()}; },
      .decomposition = [](const Tensors& x, const OpCall&) { return Tensors{round(x[0])}; }};
  const auto slope = [](const Tensor& x) {
    return grad(sum(square(detail::apply(kStraightThrough, {x}, {}, x.shape(), x.dtype()))), x);
  };
  check_close(slope(Tensor::from({0.9, 2.2})), {2, 4});
  check_close(compile(slope)(Tensor::from({0.9, 2.2})), {2, 4});
}

TEST_CASE("a decomposition's result does not share the memory of an input") {
  static constexpr OpDef kSame{.name = "same",
                               .decomposition = [](const Tensors& x, const OpCall&) { return x; }};
  const Tensor x = ones({2});
  const Tensor y = detail::apply(kSame, {x}, {}, x.shape(), x.dtype());
  y.assign(5);
  check_close(x, {1, 1});
}

TEST_CASE("a decomposition's results do not share memory with each other") {
  static constexpr OpDef kTwice{
      .name = "twice", .decomposition = [](const Tensors& x, const OpCall&) { return Tensors(2, x[0] + 1); }};
  const Tensors y = detail::apply_many(kTwice, {ones({})}, {}, {{}, {}});
  y[0].assign(5);
  check_close(y[1], {2});
}

TEST_CASE(
    "an op that has a kernel is differentiated by its decomposition, with any outputs and under NoGrad") {
  static constexpr OpDef kOp{.name = "op", .decomposition = [](const Tensors& x, const OpCall&) {
                               return Tensors{x[0] * x[1], argmax(x[0]), square(x[0])};
                             }};
  // The second input is computed from the first, and has another type. In all, y = 3 * x * x + x * x.
  const auto loss_of = [](const Tensor& x) {
    const Tensors inputs{x, (3 * x).to(DType::float64)};
    const Tensors y{detach(x * inputs[1]), argmax(x), detach(square(x))};
    detail::note_history(kOp, inputs, {}, y);
    return sum(y[0] + y[2]);
  };
  const auto derivatives = [&](const Tensor& x) {
    const Tensor slope = grad(loss_of(x), x);
    return concatenate({slope, grad(sum(slope), x)});
  };
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    const Tensor x = Tensor::from({1, 2}, {2}, dtype);
    check_close(derivatives(x), {8, 16, 8, 8});
    check_close(compile(derivatives)(x), {8, 16, 8, 8});
  }
  const Tensor x = Tensor::from({1, 2});
  const Tensor loss = loss_of(x);
  const Tensor slope = [&] {
    const NoGrad no_grad;
    return grad(loss, x);
  }();
  check_close(slope, {8, 16});
  CHECK_ERROR(grad(sum(slope), x), "NoGrad");
}

TEST_CASE("decomposed ops and their gradients take empty tensors") {
  const detail::PrimitivesOnly primitives_only;
  for (const Shape& shape : {Shape(3, 0), Shape(0, 3)}) {
    const Tensor x = zeros(shape);
    const Tensor weight = ones({shape[1]});
    for (const Tensor& y : {softmax(x), log_softmax(x), flip(x, 1), layer_norm(x, weight, weight)}) {
      CHECK(y.shape() == shape);
      const Tensors slopes = grad(sum(y), {x, weight});
      CHECK(grad(sum(slopes[0]), x).shape() == shape);
      CHECK(identical(slopes[1], zeros_like(weight)));
    }
  }
}

TEST_CASE("constants that differ only in the sign of zero are not merged, and NaN is no change") {
  const auto function = compile(
      [](const Tensor& x) {
        return stack({x / full({}, 0.0), x / full({}, -0.0), full({}, std::nan(""))});
      },
      {.check = true});
  for (int call = 0; call < 2; ++call) {
    const std::vector<float> values = function(ones({})).to_vector<float>();
    CHECK((values[0] > 0 && values[1] < 0 && std::isnan(values[2])));
  }
}

TEST_CASE("crop_and_flip reflects at the edges and flips") {
  const Tensor images = reshape(arange(12, DType::float32), {2, 1, 2, 3});
  const Tensor plan = Tensor::from({1, 1, -1, 0, 0, 0, 4, 1}, {2, 4}, DType::int64);
  check_close(flatten(detail::crop_and_flip(images, plan)), {10, 9, 10, 7, 6, 7, 2, 1, 0, 5, 4, 3});
}

TEST_CASE("without a kernel, the check of integer exponents falls back to the host") {
  const detail::PrimitivesOnly primitives_only;
  const Tensor base = full({2}, 3, DType::int64);
  check_close(pow(base, Tensor::from({2, 3}, {2}, DType::int64)), {9, 27});
  CHECK_ERROR(pow(base, Tensor::from({2, -3}, {2}, DType::int64)), "negative power -3");
}

TEST_CASE("the norms take no weight, huge and tiny values, and empty tensors") {
  for (const double scale : {1.0, 1e30, 1e-25}) {
    const Tensor x = (Tensor::from({3, 4}, {1, 2}, DType::float64) * scale).to(DType::float32);
    check_close(flatten(rms_norm(x, {}, 0)), {3 / std::sqrt(12.5), 4 / std::sqrt(12.5)}, 1e-5);
    check_close(flatten(layer_norm(x, {}, {}, 0)), {-1, 1}, 1e-5);
    check_close(flatten(group_norm(x, 1, {}, {}, 0)), {-1, 1}, 1e-5);
  }
  CHECK(rms_norm(zeros({0, 3}), ones({3})).shape() == Shape(0, 3));
  CHECK(group_norm(zeros({0, 4, 2}), 2, ones({4}), zeros({4})).shape() == Shape(0, 4, 2));
}

TEST_CASE("the norms name what does not fit") {
  CHECK_ERROR(layer_norm(ones({2, 3}), ones({2}), {}), "layer_norm: needs [..., size] and a real value");
  CHECK_ERROR(rms_norm(ones({}), {}), "rms_norm: needs [..., size], not shape []");
  CHECK_ERROR(rms_norm(ones({2}), {}, -1), "epsilon must be at least 0");
  CHECK_ERROR(group_norm(ones({2, 6}), 4, {}, {}), "do not make 4 groups");
  CHECK_ERROR(group_norm(ones({2, 6}), 2, ones({2}), {}), "for each channel, not [2, 6] and [2]");
}

}  // namespace
}  // namespace tachy::testing
