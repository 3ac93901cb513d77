#include <cmath>
#include <limits>

#include <tachy/core/cpu.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

/// The result and the gradients of q, k and v, which are the first of `x`. x[3] weighs the result.
Tensors attended_with_gradients(const Tensors& x, bool causal, const Tensor& mask = {}) {
  const Tensor y = attention(x[0], x[1], x[2], causal, mask);
  Tensors found = vjp({y}, {x[3]}, {x[0], x[1], x[2]});
  found.push_back(y);
  return found;
}

/// Compares the kernels with float64, which takes the decomposition.
void check_tiles(const Tensors& x, bool causal, const Tensor& mask = {}) {
  Tensors precise;
  for (const Tensor& each : x) precise.push_back(each.to(DType::float64));
  const Tensors expected = attended_with_gradients(precise, causal, mask);
  on_each_instruction_set([&] {
    const Tensors actual = attended_with_gradients(x, causal, mask);
    for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 2e-5);
  });
}

Tensors one_head(const Rng& rng, int64_t queries, int64_t keys, int64_t key_size, int64_t value_size) {
  return {rng.normal({queries, key_size}), rng.normal({keys, key_size}), rng.normal({keys, value_size}),
          rng.normal({queries, value_size})};
}

TEST_CASE("tiled attention takes sizes that end inside a vector, a strip and a tile") {
  const Rng rng(1);
  for (const Shape& n : {Shape(1, 150, 35, 17), Shape(2, 70, 16, 1), Shape(17, 1, 1, 3),
                         Shape(33, 65, 17, 40), Shape(131, 70, 5, 16), Shape(140, 200, 8, 3)}) {
    INFO(to_string(n));
    for (const bool causal : {false, true}) check_tiles(one_head(rng, n[0], n[1], n[2], n[3]), causal);
  }
}

TEST_CASE("tiled attention takes masks that hide all, some or none of a tile") {
  const Rng rng(2);
  for (const int64_t queries : {1, 70}) {
    const Tensors x = one_head(rng, queries, 140, 4, 3);
    const Tensor band = abs(unsqueeze(arange(queries), 1) * 3 - arange(140)) < 50;
    const Tensor bias = where(band, transpose(rng.normal({140, queries})), -INFINITY);
    for (const Tensor& mask : {band, bias, arange(140) > 66, unsqueeze(arange(queries), 1) < 40})
      check_tiles(x, queries > 1 && mask.dtype() == DType::float32, mask);
  }
}

TEST_CASE("tiled attention reads a fused projection in place, and broadcasts heads") {
  const Rng rng(3);
  const auto from_projection = [](const Tensors& x) {
    const Tensors qkv = unbind(permute(reshape(x[0], {2, 20, 3, 2, 6}), {2, 0, 3, 1, 4}), 0);
    const Tensor y = reshape(transpose(attention(qkv[0], qkv[1], qkv[2], true), 1, 2), {2, 20, 12});
    return Tensors{y * 2, grad(sum(square(y)), x[0]) * 2};
  };
  const Tensor x = rng.normal({2, 20, 36});
  const Tensors expected = from_projection({x.to(DType::float64)});
  const Tensors actual = from_projection({x});
  for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 1e-4);
  CHECK(identical(compile(from_projection)(Tensors{x}), actual));
  check_tiles(
      {rng.normal({2, 3, 9, 4}), rng.normal({2, 1, 7, 4}), rng.normal({7, 5}), rng.normal({2, 3, 9, 5})},
      true, rng.uniform({3, 1, 7}) < 0.7);
}

TEST_CASE("one long head has the same bits on any number of threads, and needs no square matrix") {
  const Tensors x = one_head(Rng(4), 520, 520, 2, 2);
  const auto function = [](const Tensors& inputs) { return attended_with_gradients(inputs, true); };
  check_tiles(x, true);
  set_num_threads(1);
  const Tensors alone = function(x);
  const int64_t before = heap_bytes();
  const auto compiled = compile(function);
  CHECK(identical(compiled(x), alone));
  CHECK(heap_bytes() - before < 520 * 520 * 2);
  set_num_threads(3);
  CHECK(identical(function(x), alone));
  set_num_threads(0);
}

TEST_CASE("attention converts a broadcast mask without expanding it") {
  const Rng rng(6);
  const Tensors x = one_head(rng, 520, 520, 2, 2);
  const Tensor of_keys = rng.normal({520}).to(DType::bfloat16);
  const Tensor mask = broadcast_to(of_keys, {520, 520});
  const int64_t before = heap_bytes();
  const auto compiled =
      compile([&](const Tensors& inputs) { return attended_with_gradients(inputs, true, mask); });
  CHECK(identical(compiled(x), attended_with_gradients(x, true, of_keys.to(DType::float32))));
  CHECK(heap_bytes() - before < 520 * 520 * 3);
}

TEST_CASE("attention gives the limit of infinite scores, and keeps NaN") {
  constexpr double kLowest = -std::numeric_limits<float>::max();
  const Tensor v = Tensor::from({1, 2, 6}, {3, 1});
  const Tensor bias = Tensor::from(
      {0, INFINITY, 5, kLowest, kLowest, kLowest, 0, NAN, 0, INFINITY, 0, INFINITY, 200, -INFINITY, 0},
      {5, 3}, DType::float32);
  const std::vector<double> expected{2, 3, NAN, 3.5, 1};
  on_each_instruction_set([&] {
    check_close(flatten(attention(ones({5, 1}), ones({3, 1}), v, false, bias)), expected);
    check_close(flatten(attention(ones({5, 1, 1}), ones({3, 1}), v, false, unsqueeze(bias, 1))), expected);
    const Tensor y = attention(ones({5, 1}), ones({3, 1}), v, false, bias[1]);
    check_close(flatten(grad(mean(y), v)), {1.0 / 3, 1.0 / 3, 1.0 / 3});
  });
}

TEST_CASE("the weights in attention's gradient add up to 1 however large the scores are") {
  const Rng rng(5);
  for (const int64_t queries : {1, 2, 9}) {
    const Tensor q = rng.normal({8, queries, 24}) * 1e3;
    const Tensor k = rng.normal({8, 50, 24}) * 1e3;
    const Tensor v = rng.normal({8, 50, 1});
    on_each_instruction_set([&] {
      check_close(sum(grad(sum(attention(q, k, v)), v), {1, 2}), full({8}, queries), 1e-5);
    });
  }
}

TEST_CASE("causal attention aligns the first query with the first key") {
  // Equal scores make each result the mean of the values that its query sees.
  const auto means = [](int64_t queries, int64_t keys) {
    return flatten(attention(zeros({queries, 2}), ones({keys, 2}), unsqueeze(arange(keys), 1), true));
  };
  check_close(means(2, 4), {0, 0.5});
  check_close(means(4, 2), {0, 0.5, 0.5, 0.5});
}

TEST_CASE("a query that may attend to no key gives zeros, and adds nothing to any gradient") {
  const Rng rng(0);
  const Tensor q = rng.normal({2, 3});
  const Tensor k = rng.normal({4, 3});
  const Tensor v = rng.normal({4, 5});
  const Tensor allowed = Tensor::from({0, 0, 0, 0, 1, 0, 1, 1}, {2, 4}, DType::boolean);
  for (const Tensor& mask : {allowed, where(allowed, 0.5, -INFINITY)}) {
    const Tensor y = attention(q, k, v, false, mask);
    CHECK(identical(y[0], zeros({5})));
    const Tensor alone = attention(slice(q, 0, 1), k, v, false, mask[1]);
    const std::vector<Tensor> actual = grad(sum(exp(y)), {q, k, v});
    const std::vector<Tensor> expected = grad(sum(exp(alone)), {q, k, v});
    for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 1e-5);
    CHECK(all(isfinite(grad(sum(square(actual[1])), q))).item<bool>());
  }
  // The mask leaves only a later key, which causality hides.
  check_close(attention(ones({1, 1}), ones({2, 1}), ones({2, 1}), true, arange(2) == 1), {0});
}

TEST_CASE("attention takes empty axes") {
  const Tensor q = ones({2, 3});
  const Tensor without_keys = attention(q, ones({0, 3}), ones({0, 4}), true, ones({2, 0}));
  CHECK(identical(without_keys, zeros({2, 4})));
  CHECK(identical(grad(sum(without_keys), q), zeros_like(q)));
  CHECK(attention(ones({0, 2, 3}), q, q).shape() == Shape(0, 2, 3));
  check_close(flatten(attention(ones({1, 0}), ones({2, 0}), Tensor::from({1, 3}, {2, 1}))), {2});
}

TEST_CASE("attention names what does not fit") {
  const Tensor x = ones({2, 3, 4});
  CHECK_ERROR(attention(x, ones({2, 3, 5}), x),
              "attention: queries and keys differ in size: q [2, 3, 4], k [2, 3, 5] and v [2, 3, 4]");
  CHECK_ERROR(attention(x, x, ones({2, 5, 4})), "keys and values differ in length");
  CHECK_ERROR(attention(x, x, ones({3, 3, 4})), "batch sizes and heads do not broadcast");
  CHECK_ERROR(attention(ones({4}), x, x), "each needs [..., length, size]");
  CHECK_ERROR(attention(x, x, x, false, ones({2, 3})), "[2, 3] and [2, 3, 3]");
  CHECK_ERROR(attention(x, x, x, false, arange(3)), "the mask must be bool or floating-point, not int64");
}

}  // namespace
}  // namespace tachy::testing
