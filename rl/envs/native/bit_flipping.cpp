#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/envs/bit_flipping.h>
#include <tachy/rl/envs/native/native_env.h>

namespace tachy::rl {
namespace {

using tachy::detail::refuse;

constexpr std::string_view kId = "BitFlipping-v0";

/// The keys are in the order in which Gymnasium's Dict sorts them.
Space goal_space(int bits) {
  const Space each = Space::box(std::vector<float>(bits, 0), std::vector<float>(bits, 1));
  return Space::dict({{"achieved_goal", each}, {"desired_goal", each}, {"observation", each}});
}

class BitFlipping final : public detail::NativeEnv {
 public:
  explicit BitFlipping(int bits)
      : NativeEnv(kId, bits, goal_space(bits), Space::discrete(bits)), bits_(bits), goal_(bits, 1) {}

  bool info(std::string_view name, std::span<float> values) const override {
    if (name != "is_success") return false;
    if (values.size() != 1) refuse("{}: is_success is one number, not {}", kId, values.size());
    values[0] = bits_ == goal_ ? 1 : 0;
    return true;
  }

  bool compute_reward(std::span<const float> achieved, std::span<const float> desired,
                      std::span<float> rewards) const override {
    compute_terminated(achieved, desired, rewards);
    for (float& reward : rewards) reward -= 1;
    return true;
  }

  bool compute_terminated(std::span<const float> achieved, std::span<const float> desired,
                          std::span<float> terminated) const override {
    const size_t size = bits_.size();
    if (achieved.size() != terminated.size() * size || desired.size() != achieved.size()) {
      refuse("{}: {} goals must have {} floats, not {} and {}", kId, terminated.size(),
             terminated.size() * size, achieved.size(), desired.size());
    }
    for (size_t i = 0; i < terminated.size(); ++i)
      terminated[i] =
          std::ranges::equal(achieved.subspan(i * size, size), desired.subspan(i * size, size)) ? 1 : 0;
    return true;
  }

 private:
  void reset_task(uint64_t seed, std::span<float> observation) override {
    RandomStream random(seed);
    const auto draw = [&] { return static_cast<float>(random.integer(2)); };
    std::ranges::generate(bits_, draw);
    for (goal_ = bits_; goal_ == bits_;) std::ranges::generate(goal_, draw);
    observe(observation);
  }

  Outcome step_task(std::span<const float> action, std::span<float> observation) override {
    float& bit = bits_[static_cast<size_t>(action[0])];
    bit = 1 - bit;
    observe(observation);
    const bool has_arrived = bits_ == goal_;
    return {has_arrived ? 0.0 : -1.0, has_arrived};
  }

  void observe(std::span<float> observation) const {
    auto next = observation.begin();
    for (const auto* part : {&bits_, &goal_, &bits_}) next = std::ranges::copy(*part, next).out;
  }

  std::vector<float> bits_;
  std::vector<float> goal_;
};

}  // namespace

std::unique_ptr<Env> make_bit_flipping(int bits) {
  if (bits < 1) refuse("{}: there must be at least 1 bit, not {}", kId, bits);
  return std::make_unique<BitFlipping>(bits);
}

}  // namespace tachy::rl
