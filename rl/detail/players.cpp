#include <algorithm>
#include <chrono>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/safetensors.h>
#include <tachy/rl/detail/players.h>
#include <tachy/rl/detail/streams.h>

namespace tachy::rl::detail {
namespace {

/// One call in so many is timed, on one thread.
constexpr int64_t kTimedEvery = 64;
constexpr double kSecondsToShare = 15e-6;

std::string prefix_of(int64_t index) { return index == 0 ? "env." : fmt::format("env{}.", index); }

}  // namespace

Players::Players(const std::vector<Env*>& envs, uint64_t seed, const std::string& step_name)
    : observations_(envs.size() * envs.front()->observation_space().size()),
      outcomes_(envs.size()),
      errors_(envs.size()) {
  players_.reserve(envs.size());
  for (Env* env : envs) {
    if (env->observation_space() != envs.front()->observation_space() ||
        env->action_space() != envs.front()->action_space())
      tachy::detail::refuse("environment {} of the batch has other spaces than the first", count());
    players_.emplace_back(
        *env, seed_of_environment(seed, count()),
        envs.size() == 1 ? step_name : fmt::format("environment {}, its {}", count(), step_name));
  }
}

int64_t Players::steps() const {
  int64_t total = 0;
  for (const Player& player : players_) total += player.steps();
  return total;
}

std::span<const float> Players::observations() {
  auto next = observations_.begin();
  for (Player& player : players_) next = std::ranges::copy(player.observation(), next).out;
  return observations_;
}

std::span<const Outcome> Players::step(std::span<const float> actions) {
  const size_t size = actions.size() / players_.size();
  const auto step_one = [&](int64_t i) { outcomes_[i] = players_[i].step(actions.subspan(i * size, size)); };
  const bool is_timed = count() > 1 && calls_++ % kTimedEvery == 0;
  if (!is_timed && seconds_per_call_ > kSecondsToShare) {
    const auto guarded = [&](int64_t i) {
      try {
        step_one(i);
      } catch (...) {
        errors_[i] = std::current_exception();
      }
    };
    tachy::detail::run_on_workers(count(), std::cref(guarded));
    std::exception_ptr first;
    for (std::exception_ptr& error : errors_) {
      if (!first) first = error;
      error = nullptr;
    }
    if (first) std::rethrow_exception(first);
    return outcomes_;
  }
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
  for (int64_t i = 0; i < count(); ++i) step_one(i);
  if (is_timed)
    seconds_per_call_ +=
        (std::chrono::duration<double>(Clock::now() - start).count() - seconds_per_call_) / 4;
  return outcomes_;
}

NamedTensors Players::state() const {
  NamedTensors state;
  for (int64_t i = 0; i < count(); ++i) state.merge(with_prefix(prefix_of(i), players_[i].state()));
  return state;
}

bool Players::owns(const std::string& name) {
  const size_t end = name.find_first_not_of("0123456789", 3);
  return name.starts_with("env") && end != std::string::npos && name[end] == '.';
}

void Players::check_state(const NamedTensors& state) const {
  if (state.contains(prefix_of(count()) + "steps"))
    tachy::detail::refuse("it has more than {} environments", count());
  for (int64_t i = 0; i < count(); ++i) players_[i].check_state(under_prefix(prefix_of(i), state));
}

void Players::load_state(const NamedTensors& state) {
  for (int64_t i = 0; i < count(); ++i) players_[i].load_state(under_prefix(prefix_of(i), state));
}

}  // namespace tachy::rl::detail
