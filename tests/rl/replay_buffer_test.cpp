#include <tachy/rl/replay_buffer.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

void add(rl::ReplayBuffer& buffer, float x) {
  buffer.add(std::vector{x, x + 1}, std::vector{x + 2}, x + 3, std::vector{x + 4, x + 5}, x == 10);
}

TEST_CASE("a sample has each part in its place") {
  rl::ReplayBuffer buffer(8, 2, 1);
  CHECK_ERROR(buffer.sample(1, Rng(0)), "empty");
  add(buffer, 10);
  const rl::Transitions t = buffer.sample(1, Rng(0));
  check_close(concatenate({t.obs[0], t.action[0], t.reward, t.next_obs[0], t.terminated}),
              {10, 11, 12, 13, 14, 15, 1});
  CHECK_ERROR(buffer.add(std::vector<float>(3), std::vector<float>(1), 0, std::vector<float>(2), false),
              "sizes 2, 1 and 2");
}

TEST_CASE("a compiled sample follows the buffer as it fills and wraps") {
  rl::ReplayBuffer buffer(4, 2, 1);
  const Rng rng(0);
  const auto rewards = compile([&] { return buffer.sample(20'000, rng).reward - 3; });
  for (int i = 0; i < 7; ++i) {
    add(buffer, static_cast<float>(i));
    const double oldest = std::max(i - 3, 0);
    const Tensor x = rewards();
    check_close(stack({min(x), max(x), mean(x)}), {oldest, 1.0 * i, (oldest + i) / 2}, 0.01);
  }
}

TEST_CASE("a buffer's state holds only what is filled, and must fit") {
  rl::ReplayBuffer buffer(1000, 2, 1);
  for (int i = 0; i < 5; ++i) add(buffer, 1);
  CHECK(buffer.state().at("rows").size(0) == 5);
  CHECK_ERROR(rl::ReplayBuffer(4, 2, 1).load_state(buffer.state()), "has shape [5, 7], not [4, 7]");
}

}  // namespace
}  // namespace tachy::testing
