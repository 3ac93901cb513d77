// The pass that takes blocks of rows through several ops. It acts only on large values.

#include <tachy/core/cpu.h>

#include "support/random_program.h"

namespace tachy::testing {
namespace {

/// Mostly ops that work row by row, and some that look as if they did.
Tensor random_row_op(RandomStream& random, const Tensor& a, const Tensor& b) {
  const Tensor row = b[0][0];
  switch (random.integer(18)) {
    case 0: return a - mean(b, -1, true);
    case 1: return exp(a - max(a, -1, true));
    case 2: return a / (1 + norm(b, -1, true));
    case 3: return layer_norm(a, row, row);
    case 4: return softmax(a * b);
    case 5: return log_softmax(a, 1);
    case 6: return a * row;
    case 7: return tanh(a + b[0]);
    case 8: return a - mean(a * b);
    case 9: return a - mean(tanh(b), {0, 1}, true);
    case 10: return a + min(b, 1, true);
    case 11: return a + mean(b, {1, 2}, true);
    case 12: return where(a > b, a, argmax(b, -1, true) / 100);
    case 13: return a * slice(b, 2, 3, 4);
    case 14: return a + reshape(transpose(reshape(b, {b.size(-1), -1})), b.shape());
    case 15: return a - mean(slice(flatten(tanh(b)), 0, 7));
    case 16: return a + variance(b.to(DType::bfloat16), -1, true);
    default: return reshape(sigmoid(flatten(a)), a.shape());
  }
}

TEST_CASE("random programs on large rows agree with eager code to the bit, on any threads") {
  const int threads = num_threads();
  int fused = 0;
  for (uint64_t seed = 0; seed < 15; ++seed) {
    CAPTURE(seed);
    const Shape shape = std::array{Shape(7, 41, 250), Shape(67, 8, 128), Shape(130, 53, 10)}[seed % 3];
    const auto function = [seed](const Tensor& x, const Tensor& y) {
      RandomStream random(seed);
      Tensors values{x, y};
      for (int i = 0; i < 5; ++i)
        values.push_back(random_row_op(random, values.back(), values[random.integer(std::ssize(values))]));
      Tensors results = grad(mean(square(values.back() - y)), {x, y});
      results.push_back(values[2 + random.integer(5)]);
      return results;
    };
    const Rng rng(seed);
    const Tensor x = rng.normal(shape);
    const Tensor y = rng.normal(shape);
    set_num_threads(1 + static_cast<int>(seed % 4));
    const auto compiled = compile(function);
    const Tensors results = compiled(x, y);
    set_num_threads(threads);
    CHECK(identical(results, function(x, y)));
    fused += compiled.listing().find("by_rows") != std::string::npos ? 1 : 0;
  }
  CHECK(fused > 12);
}

TEST_CASE("large random programs with writes agree with eager code to the bit") {
  for (uint64_t seed = 0; seed < 3; ++seed) require_same_bits(seed, {}, {}, 259);
}

TEST_CASE("a hand-written softmax or loss is one op, which stores no other large value") {
  const Tensor x = Rng(0).normal({300, 250});
  const auto softmax_by_hand = compile([](const Tensor& logits) {
    const Tensor weights = exp(logits - max(logits, -1, true));
    return weights / sum(weights, -1, true);
  });
  const auto loss = compile([](const Tensor& a) { return mean(a * tanh(a)); });
  check_close(softmax_by_hand(x), softmax(x));
  loss(x);
  CHECK(softmax_by_hand.listing().find(
            "[300, 250] = by_rows{max 1; exp(sub(#0, #1)); sum 1; div}(a0[300, 250])") != std::string::npos);
  CHECK(softmax_by_hand.profile().size() == 1);
  CHECK(loss.profile().size() == 1);
}

}  // namespace
}  // namespace tachy::testing
