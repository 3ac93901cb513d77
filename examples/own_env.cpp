// SAC on a custom environment: push a puck to the middle of a table and stop it there.

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include <tachy/tachy.h>

using namespace tachy;

class Puck final : public rl::Env {
 public:
  rl::Space observation_space() const override { return rl::Space::box({-2, -2, -2, -2}, {2, 2, 2, 2}); }
  rl::Space action_space() const override { return rl::Space::box({-1, -1}, {1, 1}); }

  // It is only a simulation, so a resumed run may restore it by replaying the episode's actions.
  bool replays_on_resume() const override { return true; }

  // All randomness must come from the seed, so that a run is reproducible.
  void reset(uint64_t seed, std::span<float> observation) override {
    RandomStream random(seed);
    state_ = {random.uniform(-1, 1), random.uniform(-1, 1), 0, 0};
    steps_ = 0;
    std::ranges::copy(state_, observation.begin());
  }

  rl::Outcome step(std::span<const float> force, std::span<float> observation) override {
    auto& [x, y, speed_x, speed_y] = state_;
    speed_x = 0.9 * speed_x + 0.2 * force[0];
    speed_y = 0.9 * speed_y + 0.2 * force[1];
    x = std::clamp(x + 0.1 * speed_x, -2.0, 2.0);
    y = std::clamp(y + 0.1 * speed_y, -2.0, 2.0);
    std::ranges::copy(state_, observation.begin());

    const double distance = std::hypot(x, y);
    const bool parked = distance < 0.1 && std::hypot(speed_x, speed_y) < 0.2;
    return {.reward = parked ? 10 : -distance, .terminated = parked, .truncated = ++steps_ == 50};
  }

 private:
  std::array<double, 4> state_{};
  int steps_ = 0;
};

int main() {
  Puck test_env;
  rl::check_env(test_env);

  rl::Sac agent(std::make_unique<Puck>(), {.learning_rate = 3e-3, .batch_size = 64, .net_arch = {32, 32}},
                /*seed=*/0);
  double score = 0;
  while (agent.steps() < 10'000) {
    agent.learn(2000);
    score = rl::evaluate(agent.policy(), test_env, {.episodes = 50}).mean();
    std::cout << "step " << agent.steps() << ": mean return " << score << '\n';
  }
  return score > 0 ? 0 : 1;  // above 0 only if it parks
}
