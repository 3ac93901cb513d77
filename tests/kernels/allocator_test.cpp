#include <tachy/kernels/cpu/allocator.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("a released block serves the next tensor of its size, and gives way to one of another") {
  constexpr int64_t kCount = 100'003;
  ones({kCount});
  const size_t kept = cpu::kept_bytes();
  if (kept == 0) return;  // under AddressSanitizer
  {
    const Tensor same = zeros({kCount});
    CHECK(cpu::kept_bytes() == kept - 4 * kCount);
    CHECK(max(same).item<float>() == 0);
  }
  const Tensor other = ones({kCount + 1});
  CHECK(cpu::kept_bytes() <= kept - 4 * kCount);
}

}  // namespace
}  // namespace tachy::testing
