#include <cmath>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("a NaN comes through at every position of every length") {
  on_each_instruction_set([] {
    int lost = 0;
    for (int length = 1; length <= 65; ++length) {
      // Row i has its NaN at position i.
      const Tensor rows = where(eye(length), NAN, Rng(length).normal({length, length}));
      for (int i = 0; i < length; ++i) {
        const Tensor x = rows[i];
        const Tensor each =
            stack({relu(x), clamp(x, -1, 1), maximum(x, 0), maximum(0, x), minimum(x, 0), minimum(0, x)});
        lost += all(isnan(each) == isnan(x)).item<bool>() &&
                        all(isnan(stack({max(x), min(x), sum(x)}))).item<bool>()
                    ? 0
                    : 1;
      }
      CHECK(all(isnan(max(rows, 0))).item<bool>());
      CHECK(identical(argmax(rows), arange(length)));
      CHECK(all(isnan(compile([](Tensor x) { return relu(matmul(x, ones_like(x)) + ones({x.size(0)})); })(
                    rows)))
                .item<bool>());
    }
    CHECK(lost == 0);
  });
}

TEST_CASE("functions have the right limits") {
  const auto check = [](DType dtype) {
    const auto of = [&](std::initializer_list<double> values) {
      return Tensor::from(values, {values.size()}, dtype);
    };
    check_close(sigmoid(of({89, -200, INFINITY, -INFINITY, NAN})), {1, 0, 1, 0, NAN}, 1e-30);
    check_close(tanh(of({100, -100, INFINITY, 0, NAN})), {1, -1, 1, 0, NAN}, 0);
    check_close(exp(of({0, 1000, -1000, INFINITY, -INFINITY, NAN})), {1, INFINITY, 0, INFINITY, 0, NAN}, 0);
    check_close(expm1(of({0, 1000, -1000, NAN})), {0, INFINITY, -1, NAN}, 0);
    check_close(log(of({1, 0, -1, INFINITY, NAN})), {0, -INFINITY, NAN, INFINITY, NAN}, 0);
    check_close(log1p(of({0, -1, -2, INFINITY, NAN})), {0, -INFINITY, NAN, INFINITY, NAN}, 0);
    check_close(softplus(of({1000, -1000, INFINITY, -INFINITY, NAN})), {1000, 0, INFINITY, 0, NAN}, 0);
    check_close(sign(of({0, -3, NAN})), {0, -1, NAN}, 0);
    check_close(round(of({0.5, 1.5, -2.5, 0x1p40, NAN})), {0, 2, -2, 0x1p40, NAN}, 0);
    check_close(softmax(of({1000, 1000, -INFINITY})), {0.5, 0.5, 0}, 0);
    check_close(logsumexp(of({-INFINITY, -INFINITY})), {-INFINITY}, 0);
  };
  check(DType::float64);
  on_each_instruction_set([&] { check(DType::float32); });
}

TEST_CASE("vector functions are within four units in the last place") {
  const Rng rng(0);
  const Tensor sizes = exp(rng.uniform({20000}, -20, 4.45));
  const Tensor signed_values = sizes * sign(rng.normal({20000}));
  const Tensor positive = concatenate({exp(rng.uniform({10000}, -85, 85)), rng.uniform({10000}, 0.5, 2)});
  const std::vector<std::pair<Tensor (*)(const Tensor&), Tensor>> functions{
      {exp, signed_values},      {expm1, signed_values},
      {tanh, signed_values},     {sigmoid, signed_values},
      {softplus, signed_values}, {log, positive},
      {log1p, positive},         {log1p, rng.uniform({10000}, -0.99, 1)}};
  on_each_instruction_set([&] {
    for (const auto& [function, x] : functions) {
      const Tensor exact = function(x.to(DType::float64));
      CHECK(max(abs((function(x) - exact) / exact)).item<double>() < 4 * 0x1p-23);
    }
  });
}

TEST_CASE("a long float32 sum does not drift") {
  const Tensor tenths = full({1 << 21, 2}, 0.1);
  on_each_instruction_set([&] {
    check_close(mean(tenths), {0.1}, 1e-6);
    check_close(mean(tenths, 0), {0.1, 0.1}, 1e-6);
  });
}

TEST_CASE("gradients are neither lost nor doubled") {
  const Tensor x = Tensor::from({1, 2});
  const Tensor twice = gather(x, 0, zeros({2}, DType::int64));
  check_close(vjp({twice}, {Tensor::from({0.2, 0.3})}, {x})[0], {0.5, 0});

  const Tensor y = 3 * x;
  check_close(grad(sum(2 * y + 5 * y), x), {21, 21});

  const Tensor row = zeros({1, 4});
  check_close(grad(sum(ones({3, 4}) + row), row), full({1, 4}, 3));
}

TEST_CASE("the gradients of tied elements add up to one") {
  const Tensor x = Tensor::from({1});
  check_close(grad(minimum(x, x), x), {1});
  check_close(grad(maximum(x, x), x), {1});
  // PPO's clipped objective at a ratio of 1 and an advantage of 2.
  check_close(grad(minimum(x * 2, clamp(x, 0.8, 1.2) * 2), x), {2});
  check_close(grad(clamp(x, 1, 3), x), {1});
  const Tensor tied = Tensor::from({5, 1, 5});
  check_close(grad(max(tied), tied), {0.5, 0, 0.5});
}

TEST_CASE("zero times infinity does not arise in a gradient") {
  const Tensor exponent = Tensor::from({1, 1});
  check_close(grad(sum(pow(Tensor::from({0, 2}), exponent)), exponent), {0, 1.386294});
  const Tensor zero = zeros({3});
  check_close(grad(sum(pow(zero, 0)), zero), {0, 0, 0});
  check_close(grad(norm(zero), zero), {0, 0, 0}, 0);
  const Tensor constant = full({7}, 0.1);
  check_close(grad(stddev(constant), constant), zeros({7}), 0);
}

TEST_CASE("variance survives a large mean") {
  check_close(variance(Tensor::from({9999, 10000, 10001})), {1});
}

TEST_CASE("errors name the op, the rule and the shapes") {
  const Tensor x = zeros({64, 10});
  CHECK(error_of([&] { matmul(x, zeros({8, 64})); }) == "matmul: inner sizes differ: [64, 10] and [8, 64]");
  CHECK_ERROR(x + zeros({64}), "add: shapes do not broadcast: [64, 10] and [64]");
  CHECK_ERROR(sum(x, 2), "sum: axis 2 is out of range for shape [64, 10]");
  CHECK_ERROR(sum(x, {1, -1}), "given twice");
  CHECK_ERROR(max(zeros({0})), "cannot reduce an empty axis");
  CHECK_ERROR(reshape(x, {7, -1}), "cannot make [64, 10] into [7, -1]");
  CHECK_ERROR(permute(x, {0, 0}), "each axis");
  CHECK_ERROR(split(x, {3, 3}, 1), "do not add up");
  CHECK_ERROR(concatenate({x, zeros({3, 9})}), "[64, 10] and [3, 9]");
  CHECK_ERROR(take(x, arange(65)), "take: index 64 is out of range");
  CHECK_ERROR(gather(x, 1, full({64, 1}, -1, DType::int64)), "gather: index -1 is out of range");
  CHECK_ERROR(gather(x, 1, zeros({64, 1})), "must be int64");
  CHECK_ERROR(one_hot(arange(4), 3), "index 3 is out of range");
  CHECK_ERROR(clamp(x, 2, 1), "low is above high");
  CHECK_ERROR(zeros({-1}), "negative");
  CHECK_ERROR(zeros({1 << 20, 1 << 20, 64}), "not enough memory");
  CHECK_ERROR(ones({int64_t{1} << 40, int64_t{1} << 40}), "not enough memory");
  CHECK_ERROR(Tensor() + 1, "undefined");
}

}  // namespace
}  // namespace tachy::testing
