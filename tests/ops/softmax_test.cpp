// The kernels of the softmax family, against float64, which takes the decompositions.

#include <cmath>

#include <tachy/core/cpu.h>
#include <tachy/core/ops/softmax.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// Checks `function` and its gradient on each instruction set, and on one thread against several.
void check_lines(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  const Tensor weights = Rng(1).normal(function(x).shape());
  const auto with_gradient = [&](const Tensor& input) {
    const Tensor y = function(input);
    return std::vector{y, vjp({y}, {weights}, {input})[0]};
  };
  const std::vector<Tensor> expected = with_gradient(x.to(DType::float64));
  on_each_instruction_set([&] {
    const std::vector<Tensor> actual = with_gradient(x);
    for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 1e-5);
  });
  set_num_threads(1);
  const std::vector<Tensor> alone = with_gradient(x);
  set_num_threads(3);
  CHECK(identical(with_gradient(x), alone));
  set_num_threads(0);
}

TEST_CASE("softmax and its logarithm take short and long lines along any axis") {
  const Rng rng(0);
  for (const Shape& shape : {Shape(3, 1), Shape(131, 3), Shape(5, 10), Shape(19, 16), Shape(18, 37),
                             Shape(2, 9001), Shape(2, 5, 3), Shape(2, 19, 17), Shape(1, 3, 513)}) {
    INFO(to_string(shape));
    const Tensor x = 3 * rng.normal(shape);
    check_lines(x, [](const Tensor& logits) { return softmax(logits, 1); });
    check_lines(x, [](const Tensor& logits) { return log_softmax(logits, 1); });
  }
}

TEST_CASE("cross-entropy takes short and long rows, and smoothing") {
  const Rng rng(2);
  for (const Shape& shape : {Shape(1, 2), Shape(300, 5), Shape(19, 37), Shape(2, 9001)}) {
    const Tensor labels = rng.integers({shape[0]}, shape[1]);
    for (const double smoothing : {0.0, 0.1, 1.0}) {
      INFO(to_string(shape), " smoothed by ", smoothing);
      check_lines(3 * rng.normal(shape),
                  [&](const Tensor& x) { return detail::cross_entropy_of_rows(x, labels, smoothing); });
    }
  }
}

TEST_CASE("a long line's softmax keeps NaN, infinities and small values") {
  const Tensor first = arange(700) == 0;
  const Tensor x = stack({where(first, NAN, 0), where(first, INFINITY, 0), where(first, 0, -INFINITY),
                          full({700}, -INFINITY), where(first, -80, 0)});
  on_each_instruction_set([&] {
    check_close(transpose(softmax(x))[1], {NAN, 0, 0, NAN, 1.0 / 699});
    check_close(softmax(x)[4][0] * (699 * std::exp(80)), {1});
    check_close(transpose(log_softmax(x))[0], {NAN, 0, 0, NAN, -80 - std::log(699)});
    check_close(detail::cross_entropy_of_rows(x[2], zeros({}, DType::int64), 0.5), {INFINITY});
  });
}

}  // namespace
}  // namespace tachy::testing
