#include <cmath>
#include <numbers>

#include <tachy/core/detail/philox.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("each number follows from the seed, the draw and its position, on each instruction set") {
  constexpr uint64_t kSeed = 0x123456789ABCDEF;
  const auto unit = [](uint64_t draw, int64_t i) {
    return (detail::philox(kSeed, draw, i / 4)[i % 4] >> 8) * 0x1p-24;
  };
  for (const int64_t count : {1, 2, 17, 513, 40'001}) {
    std::vector<double> uniform, normal, integers, doubles;
    for (int64_t i = 0; i < count; ++i) {
      const double angle = 2 * std::numbers::pi * unit(1, i | 1);
      uniform.push_back(unit(0, i));
      normal.push_back(std::sqrt(-2 * std::log(1 - unit(1, i & ~1))) *
                       (i % 2 == 0 ? std::cos(angle) : std::sin(angle)));
      integers.push_back(detail::below(detail::philox_word(kSeed, 2, i), 1000));
      doubles.push_back(detail::unit_double(detail::philox_word(kSeed, 3, i)));
    }
    on_each_instruction_set([&] {
      const Rng rng(kSeed);
      check_close(rng.uniform({count}), uniform, 0);
      check_close(rng.normal({count}), normal, 3e-6);
      check_close(rng.integers({count}, 1000), integers, 0);
      check_close(rng.uniform({count}, DType::float64), doubles, 0);
    });
  }
}

TEST_CASE("samples have the moments of their distributions") {
  const Rng rng(0);
  for (const DType dtype : {DType::float32, DType::float64}) {
    const Tensor x = rng.normal({400'000}, dtype);
    check_close(stack({mean(x), mean(square(x)), mean(pow(x, 4)), mean(slice(x, 0, 1) * slice(x, 0, 0, -1))}),
                {0, 1, 3, 0}, 0.01);
  }
  check_close(mean(rng.uniform({100'000}, 2, 4)), {3}, 0.002);
  check_close(mean(rng.bernoulli({100'000}, 0.3)), {0.3}, 0.004);
  check_close(mean(one_hot(rng.integers({100'000}, 4), 4), 0), {0.25, 0.25, 0.25, 0.25}, 0.004);
}

TEST_CASE("a saved state repeats the draws, and a split does not") {
  const Rng rng(5);
  const Tensor saved = clone(rng.state());
  const Tensor first = rng.normal({8});
  CHECK(!identical(rng.normal({8}), first));
  rng.state().assign(saved);
  CHECK(identical(rng.normal({8}), first));
  rng.state().assign(saved);
  CHECK(!identical(rng.split().normal({8}), first));
  CHECK(!identical(rng.split().normal({8}), rng.split().normal({8})));
}

TEST_CASE("bad requests for random numbers are refused") {
  const Rng rng(0);
  CHECK_ERROR(rng.integers({2}, 0), "at least 1");
  CHECK_ERROR(rng.integers({2}, 2.5), "one integer");
  CHECK_ERROR(rng.normal({2}, DType::int64), "floating-point");
  CHECK_ERROR(rng.bernoulli({2}, 1.5), "from 0 to 1");
}

}  // namespace
}  // namespace tachy::testing
