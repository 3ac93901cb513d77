#include <algorithm>
#include <atomic>
#include <thread>

#include <tachy/rl/registry.h>

#include "support/errors.h"

using namespace tachy::rl;

namespace {

std::unique_ptr<Env> make_wrapped() { return make_env("Pendulum-v1"); }

}  // namespace

TEST_CASE("each native id gives its own environment") {
  CHECK(make_env("Pendulum-v1")->action_space() == Space::box({-2}, {2}));
  CHECK(make_env("LunarLander-v3")->action_space() == Space::discrete(4));
  CHECK(make_env("LunarLanderContinuous-v3")->action_space() == Space::box({-1, -1}, {1, 1}));
}

TEST_CASE("a registered factory is listed, and may itself call make_env") {
  register_env("Wrapped-v0", make_wrapped);
  CHECK(make_env("Wrapped-v0")->observation_space().size() == 3);
  const std::vector<std::string> ids = env_ids();
  CHECK(std::ranges::count(ids, "Wrapped-v0") == 1);
  CHECK(std::ranges::is_sorted(ids));
}

TEST_CASE("the registry refuses unknown ids, taken ids and empty or null factories") {
  CHECK_ERROR(make_env("LunarLander-v2"), "did you mean 'LunarLander-v3'");
  CHECK_ERROR(make_env("pendulum"), "did you mean 'Pendulum-v1'");
  CHECK_ERROR(register_env("Pendulum-v1", make_wrapped), "'Pendulum-v1' is already registered");
  CHECK_ERROR(register_env("", make_wrapped), "id is empty");
  CHECK_ERROR(register_env("Empty-v0", nullptr), "factory of 'Empty-v0' is empty");
  register_env("Null-v0", [] { return nullptr; });
  CHECK_ERROR(make_env("Null-v0"), "returned no environment");
}

TEST_CASE("of threads that race for an id, exactly one gets it") {
  constexpr int kCount = 100;
  std::atomic<int> refused = 0;
  std::atomic<int> made = 0;
  const auto race = [&] {
    for (int i = 0; i < kCount; ++i) {
      const std::string id = "Race-v" + std::to_string(i);
      try {
        register_env(id, make_wrapped);
      } catch (const tachy::InputError&) {
        ++refused;
      }
      made += make_env(id) != nullptr;
    }
  };
  std::thread rival(race);
  race();
  rival.join();
  CHECK(refused == kCount);
  CHECK(made == 2 * kCount);
}
