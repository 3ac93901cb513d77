#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string_view>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/check_env.h>

namespace tachy::rl {
namespace {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  tachy::detail::refuse("check_env: {}", fmt::format(format, std::forward<Args>(args)...));
}

constexpr int64_t kMaxEpisodeSteps = 100'000;
/// Short episodes are run until they add up to this many steps.
constexpr int64_t kMinTotalSteps = 1000;
/// The limit on the observations recorded from one episode for comparison: 16 MB.
constexpr int64_t kMaxRecordedFloats = int64_t{1} << 22;
/// Extra floats after the observation buffer, to detect a write past its end.
constexpr size_t kMargin = 64;
/// Marks floats that the environment has not written: a NaN with a payload that arithmetic never produces.
constexpr uint32_t kUnwritten = 0x7FC7AC47;
constexpr float kFloatMax = std::numeric_limits<float>::max();

bool is_unwritten(float value) { return std::bit_cast<uint32_t>(value) == kUnwritten; }

/// Names a step of an episode in an error. Step 0 is the reset.
std::string describe_step(uint64_t seed, int64_t step) {
  return step == 0 ? fmt::format("reset({})", seed) : fmt::format("step {} after reset({})", step, seed);
}

float random_between(float low, float high, RandomStream& random) {
  const bool has_low = low > -kFloatMax;
  const bool has_high = high < kFloatMax;
  if (has_low && has_high) {
    // Clipped policies often sit on a bound, where a uniform draw never lands.
    const int64_t pick = random.integer(10);
    return pick == 0 ? low : pick == 1 ? high : static_cast<float>(random.uniform(low, high));
  }
  const auto offset = static_cast<float>(random.normal());
  return has_low ? low + std::abs(offset) : has_high ? high - std::abs(offset) : offset;
}

void sample_action(const Space& space, RandomStream& random, std::span<float> action) {
  for (size_t i = 0; i < action.size(); ++i) {
    action[i] = space.is_discrete() ? static_cast<float>(random.integer(space.count()))
                                    : random_between(space.low()[i], space.high()[i], random);
  }
}

/// Everything that determines a test episode.
struct EpisodeSpec {
  uint64_t seed = 0;
  uint64_t action_seed = 0;
  int64_t abandon_after = std::numeric_limits<int64_t>::max();
  /// The step after which the state is saved, overwritten by another episode, and loaded again.
  int64_t reload_after = -1;
};

struct Frame {
  std::vector<float> observation;
  Outcome outcome;
};

/// An episode's first frames, with the reset as frame 0, and its full length and return.
struct Episode {
  std::vector<Frame> frames;
  int64_t length = 0;
  double total_reward = 0;
};

/// Where and how two episodes first differ, or an empty string.
std::string first_difference(uint64_t seed, const Episode& a, const Episode& b) {
  for (size_t step = 0; step < std::min(a.frames.size(), b.frames.size()); ++step) {
    const auto& [seen, outcome] = a.frames[step];
    const auto& [seen_again, outcome_again] = b.frames[step];
    const auto [first, second] = std::ranges::mismatch(seen, seen_again);
    const auto at = [&] { return describe_step(seed, static_cast<int64_t>(step)); };
    if (first != seen.end()) {
      return fmt::format("at {}, dimension {} of the observation was {} and then {}", at(),
                         first - seen.begin(), *first, *second);
    }
    if (outcome.reward != outcome_again.reward)
      return fmt::format("at {}, the reward was {} and then {}", at(), outcome.reward, outcome_again.reward);
    if (outcome.terminated != outcome_again.terminated || outcome.truncated != outcome_again.truncated)
      return fmt::format("at {}, terminated or truncated was set one time but not the other", at());
  }
  if (a.length == b.length && a.total_reward == b.total_reward) return "";
  return fmt::format("after reset({}), {} steps earned {} and then {} steps earned {}", seed, a.length,
                     a.total_reward, b.length, b.total_reward);
}

/// Runs episodes, and checks the result of each reset() and step().
class EpisodeChecker {
 public:
  explicit EpisodeChecker(Env& env)
      : env_(env),
        observations_(env.observation_space()),
        actions_(env.action_space()),
        buffer_(observations_.size() + kMargin) {
    check_spaces();
  }

  bool has_several_actions() const { return actions_.low() != actions_.high(); }

  Episode run(const EpisodeSpec& spec) {
    RandomStream random(spec.action_seed);
    std::vector<float> action(actions_.size());
    Episode episode;
    Outcome outcome;
    seed_ = spec.seed;
    step_ = 0;
    env_.reset(seed_, poisoned_observation());
    while (true) {
      check_call(outcome);
      if (step_ * observations_.size() <= kMaxRecordedFloats)
        episode.frames.push_back({{buffer_.begin(), buffer_.end() - kMargin}, outcome});
      episode.total_reward += outcome.reward;
      if (outcome.terminated || outcome.truncated || step_ == spec.abandon_after) break;
      if (step_ == kMaxEpisodeSteps)
        reject("the episode has not ended by {}; set Outcome::truncated at a time limit", here());
      sample_action(actions_, random, action);
      if (step_ == spec.reload_after) reload(action);
      ++step_;
      outcome = env_.step(action, poisoned_observation());
    }
    check_spaces();
    episode.length = step_;
    return episode;
  }

 private:
  std::string here() const { return describe_step(seed_, step_); }

  void reload(std::span<const float> action) {
    const std::string state = env_.save_state();
    if (state.empty()) return;
    env_.reset(~seed_, poisoned_observation());
    env_.step(action, poisoned_observation());
    if (!env_.load_state(state))
      reject("load_state() refused what save_state() gave at {}; override both", here());
  }

  std::span<float> poisoned_observation() {
    std::ranges::fill(buffer_, std::bit_cast<float>(kUnwritten));
    return std::span(buffer_).first(observations_.size());
  }

  void check_spaces() const {
    const auto check = [](std::string_view name, const Space& before, const Space& now) {
      if (before.size() == 0) reject("the {} space is empty; give it at least one dimension", name);
      if (before == now) return;
      const std::string change = to_string(before) == to_string(now)
                                     ? "its bounds"
                                     : fmt::format("from {} to {}", to_string(before), to_string(now));
      reject("the {} space changed {}; fix it when the environment is made", name, change);
    };
    check("observation", observations_, env_.observation_space());
    check("action", actions_, env_.action_space());
  }

  void check_call(const Outcome& outcome) const {
    if (step_ <= 1) check_spaces();  // Asking at every step would be slow for images.
    if (!std::all_of(buffer_.end() - kMargin, buffer_.end(), is_unwritten)) {
      reject("{} wrote past the end of the observation; write {} values or widen the space", here(),
             observations_.size());
    }
    for (int64_t i = 0; i < observations_.size(); ++i) check_value(i, outcome.terminated);
    if (!(std::abs(outcome.reward) <= kFloatMax)) {
      reject("the reward at {} is {}; it must be finite as a float, so bound any penalty", here(),
             outcome.reward);
    }
  }

  void check_value(int64_t i, bool terminated) const {
    const float value = buffer_[i];
    if (is_unwritten(value)) {
      reject(
          "{} did not write dimension {} of the observation; write all of it on every call, and never read "
          "it",
          here(), i);
    }
    if (!std::isfinite(value)) {
      reject(
          "dimension {} of the observation at {} is {}; it must be finite, so look for a division by zero or "
          "a state that diverges",
          i, here(), value);
    }
    const float low = observations_.low()[i];
    const float high = observations_.high()[i];
    const bool inside = low <= value && value <= high;
    if (observations_.is_discrete() && !(inside && value == std::floor(value))) {
      reject("the observation at {} is {}, outside {}; write a whole number from 0 to {}", here(), value,
             to_string(observations_), high);
    }
    // Leaving the bounds is how many tasks end, and no value is estimated from a terminal observation.
    if (!inside && !terminated) {
      reject("dimension {} of the observation at {} is {}, outside [{}, {}]; clip it or widen the space", i,
             here(), value, low, high);
    }
  }

  Env& env_;
  Space observations_;
  Space actions_;
  std::vector<float> buffer_;
  uint64_t seed_ = 0;
  int64_t step_ = 0;
};

/// Runs `spec` again and compares it with `first`. If they differ, a third run finds the cause: if it matches
/// either, state has leaked between episodes; if not, the environment has unseeded randomness.
void check_repeats(EpisodeChecker& checker, const EpisodeSpec& spec, const Episode& first) {
  const Episode second = checker.run(spec);
  const std::string difference = first_difference(spec.seed, first, second);
  if (difference.empty()) return;
  const Episode third = checker.run(spec);
  if (first_difference(spec.seed, first, third).empty() ||
      first_difference(spec.seed, second, third).empty()) {
    reject("state leaks from an earlier episode: {}; make reset() set all of the state", difference);
  }
  reject(
      "the same seed and actions do not repeat: {}; draw all random numbers from the seed, and make reset() "
      "set all of the state",
      difference);
}

}  // namespace

void check_env(Env& env) {
  EpisodeChecker checker(env);
  // Seed 0 is tested because some environments mistake it for "no seed".
  const EpisodeSpec spec{.seed = 0, .action_seed = 1};
  const Episode reference = checker.run(spec);
  check_repeats(checker, spec, reference);

  bool actions_matter = !checker.has_several_actions();
  int64_t steps = 0;
  for (uint64_t round = 0; round < 3 || steps < kMinTotalSteps; ++round) {
    // Like a run's seeds, these use all 64 bits.
    EpisodeSpec other{.seed = split_seed(1, round), .action_seed = split_seed(2, round)};
    const Episode episode = checker.run(other);
    steps += episode.length;
    if (round == 0) check_repeats(checker, other, episode);
    if (!actions_matter) {
      other.action_seed = split_seed(3, round);
      actions_matter = !first_difference(other.seed, episode, checker.run(other)).empty();
    }
  }
  if (!actions_matter) {
    reject("actions changed no observation or reward in {} steps; make step() use its action", steps);
  }

  // Some environments clear their state only when an episode ends, but reset() may come at any step.
  checker.run({.seed = spec.seed, .action_seed = spec.action_seed, .abandon_after = reference.length / 2});
  check_repeats(checker, spec, reference);

  EpisodeSpec reloaded = spec;
  reloaded.reload_after = reference.length / 2;
  const std::string difference = first_difference(spec.seed, reference, checker.run(reloaded));
  if (!difference.empty()) {
    reject("the episode differs after load_state(): {}; make save_state() hold all of the state", difference);
  }
}

}  // namespace tachy::rl
