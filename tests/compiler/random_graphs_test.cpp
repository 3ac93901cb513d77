#include "support/random_program.h"

namespace tachy::testing {
namespace {

TEST_CASE("random programs, compiled and eager, agree to the bit, with all passes and with some") {
  for (uint64_t seed = 0; seed < 300; ++seed) require_same_bits(seed, random_passes(seed));
}

}  // namespace
}  // namespace tachy::testing
