#include <cmath>

#include <tachy/rl/env.h>

#include "support/errors.h"

using namespace tachy::rl;

TEST_CASE("a box is flat unless it is given a shape") {
  const Space flat = Space::box({0, -INFINITY}, {0, INFINITY});
  CHECK(!flat.is_discrete());
  CHECK(flat.size() == 2);
  CHECK(flat.shape() == std::vector<int64_t>{2});
  CHECK(to_string(flat) == "Box(2)");

  const Space image = Space::box(std::vector<float>(6, 0), std::vector<float>(6, 1), {1, 2, 3});
  CHECK(image.size() == 6);
  CHECK(to_string(image) == "Box(1, 2, 3)");
}

TEST_CASE("a value of a discrete space is one float") {
  const Space space = Space::discrete(4);
  CHECK(space.count() == 4);
  CHECK(space.size() == 1);
  CHECK(space.shape().empty());
  CHECK(space.high()[0] == 3);
  CHECK(space != Space::box({0}, {3}));
  CHECK(to_string(space) == "Discrete(4)");
}

TEST_CASE("impossible spaces are refused") {
  CHECK_ERROR(Space::box({0}, {1, 1}), "low has 1 values but high has 2");
  CHECK_ERROR(Space::box({0, 0}, {1, NAN}), "dimension 1 is NaN");
  CHECK_ERROR(Space::box({0, 2}, {1, 1}), "dimension 1, low (2) is above high (1)");
  CHECK_ERROR(Space::box({0, 0}, {1, 1}, {3}), "shape [3] does not fit 2 bounds");
  CHECK_ERROR(Space::box({0, 0}, {1, 1}, {-1, -2}), "does not fit");
  CHECK_ERROR(Space::discrete(0), "not 0");
  CHECK_ERROR(Space::discrete((1 << 24) + 1), "from 1 to 16777216");
}
