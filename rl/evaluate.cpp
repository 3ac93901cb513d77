#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/rl/detail/action_bounds.h>
#include <tachy/rl/detail/player.h>
#include <tachy/rl/detail/streams.h>
#include <tachy/rl/evaluate.h>

namespace tachy::rl {

using tachy::detail::refuse;

double Evaluation::mean() const {
  return std::accumulate(returns.begin(), returns.end(), 0.0) / std::ssize(returns);
}

double Evaluation::stddev() const {
  const double centre = mean();
  double squares = 0;
  for (const double value : returns) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / std::ssize(returns));
}

namespace {

class Limited final : public Env {
 public:
  Limited(Env& env, int64_t limit) : env_(env), limit_(limit) {}

  Space observation_space() const override { return env_.observation_space(); }
  Space action_space() const override { return env_.action_space(); }

  void reset(uint64_t seed, std::span<float> observation) override {
    steps_ = 0;
    env_.reset(seed, observation);
  }

  Outcome step(std::span<const float> action, std::span<float> observation) override {
    Outcome outcome = env_.step(action, observation);
    if (++steps_ < limit_ || outcome.terminated || std::exchange(outcome.truncated, true)) return outcome;
    tachy::detail::warn_once(
        fmt::format("evaluation cuts an episode at {} steps; give the environment a time limit", limit_));
    return outcome;
  }

 private:
  Env& env_;
  int64_t limit_;
  int64_t steps_ = 0;
};

}  // namespace

Evaluation evaluate(const Policy& policy, Env& env, const EvalOptions& options) {
  return evaluate(policy, std::vector{&env}, options);
}

Evaluation evaluate(const Policy& policy, const std::vector<Env*>& envs, const EvalOptions& options) {
  if (envs.empty() || std::ranges::count(envs, nullptr) > 0)
    refuse("evaluate needs environments, and none may be null");
  const Env& env = *envs.front();
  if (options.episodes < 1) refuse("episodes must be at least 1, not {}", options.episodes);
  const Space actions = env.action_space();
  const Space& own = policy.action_space();
  if (env.observation_space().size() != policy.observation_size() || actions.size() != own.size() ||
      actions.count() != own.count()) {
    refuse("the policy takes {} numbers and acts in {}, but the environment gives {} and takes {}",
           policy.observation_size(), to_string(own), env.observation_space().size(), to_string(actions));
  }
  detail::require_same_actions(own, actions);
  // Samples come from one stream, so each rank would need those of the episodes before its own.
  const bool is_shared = options.across_ranks && options.greedy;
  const int64_t count = std::ssize(envs);
  std::deque<Limited> limited;
  std::vector<detail::Player> players;
  std::vector<int64_t> left;
  for (int64_t i = 0; i < count; ++i) {
    if (envs[i]->observation_space() != env.observation_space() || envs[i]->action_space() != actions)
      refuse("environment {} of the batch has other spaces than the first", i);
    const int64_t all = options.episodes / count + (i < options.episodes % count ? 1 : 0);
    const tachy::detail::Rows share =
        is_shared ? tachy::detail::share_of(all) : tachy::detail::Rows{all, 0, all};
    const uint64_t seed = detail::seed_for(detail::Stream::evaluation_episodes, options.seed);
    players.emplace_back(
        &limited.emplace_back(*envs[i], options.max_episode_steps), env, detail::seed_of_environment(seed, i),
        count == 1 ? "evaluation step" : fmt::format("environment {}, its evaluation step", i));
    players.back().skip_to(share.first);
    left.push_back(share.count);
  }
  std::vector<float> action(actions.size());
  Evaluation result;
  while (std::ranges::max(left) > 0 && !(options.interrupted && options.interrupted())) {
    for (int64_t i = 0; i < count; ++i) {
      if (left[i] == 0) continue;
      policy.predict(players[i].observation(), action, options.greedy);
      players[i].step(action);
      if (!players[i].is_at_start()) continue;
      result.returns.push_back(players[i].episode_return());
      --left[i];
    }
  }
  if (is_shared) result.returns = tachy::detail::gather_values(result.returns);
  return result;
}

}  // namespace tachy::rl
