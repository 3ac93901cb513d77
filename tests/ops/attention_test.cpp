#include <cmath>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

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
