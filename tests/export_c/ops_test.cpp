// Exported C gives tachy's results.

#include <limits>

#include <tachy/check/op_inputs.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops/internal.h>

#include "support/c_program.h"

namespace tachy::testing {
namespace {

using check::Tensors;
using detail::Fn;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor integers(const std::vector<int64_t>& values) { return Tensor::from(values); }

/// The value of a row of the op table, and the gradients of a loss on it.
Tensors value_and_gradients(const check::OpCase& op, const Tensors& x) {
  Tensors results{op.op(x)};
  if (!is_floating(results[0].dtype()) || check::floating(x).empty()) return results;
  for (const Tensor& gradient : grad(sum(sin(results[0])), check::floating(x))) results.push_back(gradient);
  return results;
}

/// Values that are special for some function.
Tensor edge_values(DType dtype) {
  if (is_floating(dtype))
    return Tensor::from({0, -0.0, 0.5, 1, -1, 2.5, -3.5, 7, 300, -1e30, 3e38, kInfinity, -kInfinity, kNan},
                        {14}, dtype);
  return integers({0, 1, -1, 2, -7, 200, 255, 256, (int64_t{1} << 53) + 1, INT64_MAX, INT64_MIN}).to(dtype);
}

TEST_CASE("each row of the op table gives its naive result in C, and tachy's gradients") {
  CProgram program;
  for (const check::OpCase& op : check::op_cases()) {
    if (op.name == "a custom op") continue;  // it has a host kernel
    const std::vector<check::Array> arrays = check::draw(op, 0);
    const Tensors inputs = check::tensors_of(op, arrays, DType::float32);
    const auto function = [&](const Tensors& x) { return value_and_gradients(op, x); };
    Tensors expected = function(inputs);
    expected[0] = Tensor::from(op.naive(arrays).values, expected[0].shape()).to(expected[0].dtype());
    program.add(op.name, function, inputs, 1e-4, expected);
  }
  program.check(c_compilers(1));
}

TEST_CASE("in C each elementwise function and conversion has tachy's results at the edges, in each type") {
  CProgram program;
  for (const DType dtype : {DType::boolean, DType::uint8, DType::int64, DType::float32, DType::float64}) {
    const auto all = [](const Tensor& c) {
      const Tensor b = unsqueeze(c, 1);
      const Tensor a = unsqueeze(b, 1);
      Tensors results{pow(c, 5), isnan(c), any(c), max(c), min(c), argmax(c), argmin(c), sort(c)};
      for (size_t i = 1; i < std::size(detail::kFunctions); ++i) {
        const auto fn = static_cast<Fn>(i);
        const int arity = info(fn).arity;
        if (fn == Fn::pow && !is_floating(c.dtype())) continue;  // a negative exponent is an error
        results.push_back(arity == 1   ? detail::elementwise(fn, {c})
                          : arity == 2 ? detail::elementwise(fn, {b, c})
                                       : detail::elementwise(fn, {a, b, c}));
      }
      for (const DType other : {DType::boolean, DType::uint8, DType::int64, DType::float32, DType::float64})
        results.push_back(c.to(other));
      return results;
    };
    program.add(std::string(to_string(dtype)), all, {edge_values(dtype)},
                dtype == DType::float64 ? 1e-13 : 1e-6);
  }
  program.add(
      "integer power", [](const Tensor& a, const Tensor& b) { return pow(a, b); },
      {integers({2, -1, 3, 0}), integers({10, -3, 41, 0})}, 0);
  program.check(c_compilers(1));
}

TEST_CASE("in C convolutions and pooling take all their options, and any strides") {
  CProgram program;
  const Rng rng(0);
  for (const ConvOptions& options :
       {ConvOptions{.stride = {3, 2}, .padding = {4, 3}, .dilation = {1, 2}, .groups = 2},
        ConvOptions{.dilation = {2, 1}, .groups = 4}}) {
    const auto function = [&](const Tensor& x, const Tensor& w) {
      const Tensor y = conv2d(transpose(x), transpose(w), options);
      const Tensors gradients = grad(sum(sin(y)), {x, w});
      return Tensors{y, gradients[0], gradients[1], max_pool2d(transpose(x), 3, {2, 1}),
                     max_pool2d(x > 1, 2)};
    };
    program.add(
        "conv2d", function,
        {rng.normal({2, 4, 5, 9}, DType::float64), rng.normal({8, 4 / options.groups, 3, 2}, DType::float64)},
        1e-12);
  }
  program.check(c_compilers(1));
}

TEST_CASE("in C a sort is stable, and topk finds the greatest, for every count") {
  CProgram program;
  const Tensor x = Rng(0).integers({3, 11, 2}, 6).to(DType::float32);
  const auto function = [](const Tensor& values) {
    Tensors results{argsort(values, 0), argsort(values, 1), argsort(values, 2)};
    for (int64_t k = 0; k <= 11; ++k) results.push_back(topk(values, k, 1).second);
    return results;
  };
  program.add("sort", function, {where(x == 3, kNan, x)}, 0);
  program.check(c_compilers(1));
}

TEST_CASE("in C an index out of range reads NaN or 0, and writes nothing") {
  CProgram program;
  const Tensor x = Tensor::from({1, 2, 3}, {3});
  const Tensor index = integers({2, 3, -1, INT64_MAX, INT64_MIN, int64_t{1} << 32});
  const auto function = [](const Tensor& values, const Tensor& at) {
    const Tensor target = clone(values);
    put(target, at, arange(6, DType::float32) + 7);
    return Tensors{take(values, at),
                   take(values.to(DType::int64), at),
                   take(slice(values, 0, 0, 0), at),
                   scatter_add(values, 0, at, ones({6})),
                   target,
                   sum(one_hot(at, 3), 0)};
  };
  program.add(
      "indices", function, {x, index}, 0,
      {Tensor::from({3, kNan, kNan, kNan, kNan, kNan}, {6}), integers({3, 0, 0, 0, 0, 0}), full({6}, kNan),
       Tensor::from({1, 2, 4}, {3}), Tensor::from({1, 2, 7}, {3}), Tensor::from({0, 0, 1}, {3})});
  program.check(c_compilers());
}

TEST_CASE("in C long sums and norms are accurate with float arithmetic alone") {
  CProgram program;
  constexpr int64_t kCount = 1'000'000;
  const auto sums = [](const Tensor& value) {
    const Tensor x = broadcast_to(value, {kCount});
    const Tensor bins = scatter_add(zeros({1}), 0, zeros({kCount}, DType::int64), x);
    return stack({sum(x), mean(x), cumsum(x)[-1], matmul(x, x), bins[0], norm(x)});
  };
  const Tensor tenth = full({}, 0.1);
  const auto exact = tenth.item<double>();
  program.add("sums", sums, {tenth}, 1e-6,
              {Tensor::from({kCount * exact, exact, kCount * exact, kCount * exact * exact, kCount * exact,
                             1000 * exact},
                            {6})});
  const auto norms = [](const Tensor& x) {
    return Tensors{mean(x, 1), norm(x, 1) / max(abs(x), 1), stddev(x, 1) / max(abs(x), 1),
                   layer_norm(x, {}, {}), rms_norm(x, {})};
  };
  program.add(
      "norms", norms,
      {Tensor::from({1e30, -2e30, 4e30, 1e-30, 2e-30, -5e-30, 1.5e38, 1.5e38, 1.5e38, 1e6, 1e6 + 1, 1e6 + 3},
                    {4, 3})},
      1e-6);
  program.add(
      "infinities",
      [](const Tensor& x) {
        return Tensors{sum(x), cumsum(x)};
      },
      {where(arange(50) == 20, kInfinity, ones({50}))}, 0);
  program.check(c_compilers(1));
  for (const auto& file : std::filesystem::directory_iterator(program.folder.path())) {
    if (file.path().extension() == ".h") CHECK(contents_of(file).find("double") == std::string::npos);
  }
}

TEST_CASE("in C a function may write to its temporaries, and return its inputs, constants and nothing") {
  CProgram program;
  const Tensor captured = Rng(0).normal({4, 4});
  const auto function = [&](const Tensor& x, const Tensor& /*unused*/, const Tensor& empty) {
    const Tensor y = clone(x);
    y.assign(tanh(transpose(y) + captured));
    y[1].assign(-transpose(y)[0]);
    const Tensor z = Tensor::from({1, 2, 3, 4}, {4});
    z.assign(z * x[0]);
    return Tensors{y,
                   y,
                   z,
                   x,
                   transpose(x),
                   captured[2],
                   empty,
                   sum(empty),
                   mean(empty),
                   linspace(-1, 1, 100),
                   arange(300, DType::uint8)};
  };
  const Tensors inputs{transpose(Rng(1).normal({4, 4})), ones({2}), zeros({0, 3})};
  program.add("first call", function, inputs, 1e-6);
  program.call("second call", "case0_forward", inputs, TensorFunction(function)(inputs), 1e-6);
  program.check(c_compilers());
}

}  // namespace
}  // namespace tachy::testing
