// The tachy command with a few more environments, and with what onnx_test.py compares against:
// `policy MODEL SIZE...` and `classifier MODEL SIZE...` take float32 on standard input to standard output.

#include <cstdio>
#include <limits>

#include <tachy/cli/command_line.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/registry.h>
#include <tachy/vision/classifier.h>

using namespace tachy;

namespace {

/// Random observations, and a reward for an action near the first of them.
class Echo : public rl::Env {
 public:
  Echo(rl::Space observations, rl::Space actions)
      : observations_(std::move(observations)), actions_(std::move(actions)) {}

  rl::Space observation_space() const override { return observations_; }
  rl::Space action_space() const override { return actions_; }
  void reset(uint64_t seed, std::span<float> observation) override {
    random_ = RandomStream(seed);
    draw(observation);
  }
  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    const double reward = -std::abs(action[0] - first_);
    draw(observation);
    return {reward, true};
  }

 private:
  void draw(std::span<float> observation) {
    for (float& value : observation) value = static_cast<float>(random_.integer(4));
    first_ = observation[0];
  }

  rl::Space observations_;
  rl::Space actions_;
  RandomStream random_{0};
  float first_ = 0;
};

void add(const char* id, const rl::Space& observations, const rl::Space& actions) {
  rl::register_env(id, [=] { return std::make_unique<Echo>(observations, actions); });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string command = argc > 2 ? argv[1] : "";
  if (command != "policy" && command != "classifier") {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const rl::Space grid = rl::Space::box({0, 0, 0, 0}, {3, 3, 3, 3}, {2, 2});
    add("Bounded", grid, rl::Space::box({-1, 0.25, -30}, {4, 0.5, -10}));
    add("Open", grid, rl::Space::box({-kInfinity, 0, -0.01F}, {kInfinity, kInfinity, 0.01F}));
    add("Choices", grid, rl::Space::discrete(4));
    add("States", rl::Space::discrete(4), rl::Space::discrete(4));
    add("StatesToBox", rl::Space::discrete(4), rl::Space::box({-1}, {4}));
    return command_line(argc, argv);
  }
  Shape shape;
  for (int i = 3; i < argc; ++i) shape.push_back(std::stoll(argv[i]));
  std::vector<float> values(shape.numel());
  if (std::fread(values.data(), sizeof(float), values.size(), stdin) != values.size()) return 1;
  const Tensor x = Tensor::from(values, shape);
  values =
      (command == "policy" ? rl::load_policy(argv[2])->act(x, true) : vision::Classifier::load(argv[2])(x))
          .to_vector<float>();
  return std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size() ? 0 : 1;
}
