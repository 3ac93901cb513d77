#include <set>

#include <tachy/core/detail/philox.h>
#include <tachy/core/random_stream.h>

#include "support/errors.h"

using namespace tachy;

TEST_CASE("Philox gives the known answers of its authors") {
  using Words = std::array<uint32_t, 4>;
  CHECK(detail::philox(0, 0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(detail::philox(~0ULL, ~0ULL, ~0ULL) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(detail::philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("a random stream has the right moments and ranges") {
  RandomStream stream(1);
  constexpr int kDraws = 20000;
  double uniform = 0;
  double squares = 0;
  std::set<int64_t> integers;
  for (int i = 0; i < kDraws; ++i) {
    uniform += stream.uniform(2, 4);
    const double z = stream.normal();
    squares += z * z;
    integers.insert(stream.integer(3));
  }
  CHECK(uniform / kDraws == doctest::Approx(3).epsilon(0.005));
  CHECK(squares / kDraws == doctest::Approx(1).epsilon(0.02));
  CHECK(integers == std::set<int64_t>{0, 1, 2});
  CHECK_ERROR(stream.integer(0), "at least 1");
}

TEST_CASE("split seeds do not collide with each other or with their parents") {
  std::set<uint64_t> seeds;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    seeds.insert(seed);
    for (uint64_t index = 0; index < 20; ++index) seeds.insert(split_seed(seed, index));
  }
  CHECK(seeds.size() == 20 * 21);
}
