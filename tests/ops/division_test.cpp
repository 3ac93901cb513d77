#include <cmath>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("floor_divide and remainder are exact for int64, and take any divisor") {
  using Integers = std::vector<int64_t>;
  const Tensor a = Tensor::from(Integers{INT64_MAX, INT64_MIN, INT64_MIN, -7, 7, 5, -1});
  const Tensor b = Tensor::from(Integers{2, -1, 3, 2, -2, 0, INT64_MIN});
  CHECK(floor_divide(a, b).to_vector<int64_t>() ==
        Integers{4611686018427387903, INT64_MIN, -3074457345618258603, -4, -4, 0, 0});
  CHECK(remainder(a, b).to_vector<int64_t>() == Integers{1, 0, 1, 1, -1, 0, -1});
  const Tensor bytes = full({1}, 250, DType::uint8);
  CHECK(identical(remainder(bytes, 7), full({1}, 5, DType::uint8)));
  CHECK(identical(floor_divide(bytes, -7), full({1}, -36, DType::int64)));
  CHECK(identical(remainder(bytes, 1.5), full({1}, 1)));
}

TEST_CASE("floor_divide and remainder give NumPy's signs, zeros and infinities") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const auto vector = [&](std::initializer_list<double> x) {
      return Tensor::from(x, Shape(x.size()), dtype);
    };
    const Tensor a = vector({6, -6, 0, -0.0, 3, -3, INFINITY, -1, 0, NAN, 1});
    const Tensor b = vector({-3, 3, -2, 2, INFINITY, INFINITY, 2, 0, 0, 1, 0.1});
    CHECK(identical(floor_divide(a, b), vector({-2, -2, -0.0, -0.0, 0, -1, NAN, -INFINITY, NAN, NAN, 9})));
    CHECK(identical(slice(remainder(a, b), 0, 0, -1),
                    vector({-0.0, 0, -0.0, 0, 3, INFINITY, NAN, NAN, NAN, NAN})));
  }
}

}  // namespace
}  // namespace tachy::testing
