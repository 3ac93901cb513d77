#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/rl/check_env.h>
#include <tachy/rl/envs/space_values.h>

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

/// A uniform draw among the choices that `allowed` does not forbid. There is at least one.
float random_choice(std::span<const float> allowed, RandomStream& random) {
  int64_t skipped = random.integer(std::ranges::count(allowed, 1.0F));
  return static_cast<float>(
      std::ranges::find_if(allowed, [&](float entry) { return entry == 1 && skipped-- == 0; }) -
      allowed.begin());
}

/// `mask` is empty if the environment has none.
void sample_action(const Space& space, std::span<const float> mask, RandomStream& random,
                   std::span<float> action) {
  for (size_t i = 0, first = 0; i < action.size(); first += space.counts()[i++]) {
    const int64_t count = space.counts()[i];
    action[i] = count == 0     ? random_between(space.low()[i], space.high()[i], random)
                : mask.empty() ? static_cast<float>(random.integer(count))
                               : random_choice(mask.subspan(first, count), random);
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
  std::vector<float> mask;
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
    const auto& [seen, outcome, mask] = a.frames[step];
    const auto& [seen_again, outcome_again, mask_again] = b.frames[step];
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
    if (mask != mask_again) return fmt::format("at {}, the action mask was another the second time", at());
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
        leaves_(observations_.leaves()),
        mask_size_(actions_.mask_size()),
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
      const bool has_ended = outcome.terminated || outcome.truncated;
      const std::vector<float> mask = has_ended ? std::vector<float>() : read_mask();
      if (step_ * (observations_.size() + std::ssize(mask)) <= kMaxRecordedFloats)
        episode.frames.push_back({{buffer_.begin(), buffer_.end() - kMargin}, outcome, mask});
      episode.total_reward += outcome.reward;
      if (has_ended || step_ == spec.abandon_after) break;
      if (step_ == kMaxEpisodeSteps)
        reject("the episode has not ended by {}; set Outcome::truncated at a time limit", here());
      sample_action(actions_, mask, random, action);
      if (step_ == spec.reload_after) reload();
      ++step_;
      outcome = env_.step(action, poisoned_observation());
    }
    check_spaces();
    episode.length = step_;
    return episode;
  }

 private:
  std::string here() const { return describe_step(seed_, step_); }

  void reload() {
    const std::string state = env_.save_state();
    if (state.empty()) return;
    env_.reset(~seed_, poisoned_observation());
    RandomStream random(seed_);
    std::vector<float> action(actions_.size());
    sample_action(actions_, read_mask(), random, action);
    env_.step(action, poisoned_observation());
    if (!env_.load_state(state))
      reject("load_state() refused what save_state() gave at {}; override both", here());
  }

  /// The mask for the next step, or nothing if the environment has no masks.
  std::vector<float> read_mask() {
    const auto size = static_cast<size_t>(mask_size_);
    if (size == 0 || (step_ > 0 && has_masks_ == false)) return {};
    std::vector<float> mask(size + kMargin, std::bit_cast<float>(kUnwritten));
    const bool has_mask = env_.action_masks(std::span(mask).first(size));
    if (has_masks_.value_or(has_mask) != has_mask)
      reject("there is {} action mask at {}, unlike before; give one at every step", has_mask ? "an" : "no",
             here());
    has_masks_ = has_mask;
    if (!has_mask) return {};
    if (!std::all_of(mask.end() - kMargin, mask.end(), is_unwritten))
      reject("action_masks() wrote past the end at {}; write {} values, one for each choice", here(), size);
    mask.resize(size);
    for (size_t i = 0; i < size; ++i) {
      if (is_unwritten(mask[i]))
        reject("action_masks() did not write entry {} at {}; write all {} on every call", i, here(), size);
      if (mask[i] != 0 && mask[i] != 1)
        reject("entry {} of the action mask at {} is {}; write 0 or 1", i, here(), mask[i]);
    }
    if (const int64_t blocked = detail::first_without_choice(mask, actions_); blocked >= 0)
      reject("the action mask at {} allows no choice in dimension {}; end the episode instead", here(),
             blocked);
    return mask;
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
    for (const Space::Leaf& leaf : leaves_) {
      for (int64_t i = 0; i < leaf.space.size(); ++i) check_value(leaf.offset + i, leaf, outcome.terminated);
    }
    if (!(std::abs(outcome.reward) <= kFloatMax)) {
      reject("the reward at {} is {}; it must be finite as a float, so bound any penalty", here(),
             outcome.reward);
    }
  }

  void check_value(int64_t i, const Space::Leaf& leaf, bool terminated) const {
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
    if (leaf.space.kind() != Space::Kind::box && !(inside && value == std::floor(value))) {
      reject("{}the observation at {} is {}, outside {}{}; write a whole number from 0 to {}",
             observations_.is_discrete() ? "" : fmt::format("dimension {} of ", i), here(), value,
             leaf.name.empty() ? "" : leaf.name + ": ", to_string(leaf.space), high);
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
  std::vector<Space::Leaf> leaves_;
  int64_t mask_size_;
  /// Unknown until the first reset.
  std::optional<bool> has_masks_;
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
