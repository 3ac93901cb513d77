#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/rl/envs/env_runner.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/evaluate.h>
#include <tachy/rl/policies/action_bounds.h>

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

/// One environment's share of an evaluation.
class EvalShare {
 public:
  EvalShare(detail::EnvRunner runner, int64_t episodes, int64_t state_size, const EvalOptions& options)
      : runner_(std::move(runner)), left_(episodes), options_(options), state_(state_size) {
    restart();
  }

  bool is_done() const { return left_ == 0; }

  /// Takes a step, and gives the return of the episode if that has ended.
  std::optional<double> step(const Policy& policy, std::span<float> action) {
    if (runner_.is_at_start()) std::ranges::fill(state_, 0.0F);
    const std::span<const float> row = runner_.observation();
    const size_t size = policy.observation_size();
    policy.predict(row.first(size), action, {options_.greedy, row.subspan(size), state_});
    reward_ += runner_.step(action).reward;
    const std::optional<detail::EpisodeTotals> finished = runner_.finished();
    if (!finished && ++steps_ < options_.max_episode_steps) return std::nullopt;
    if (!finished) {
      tachy::detail::warn_once(
          fmt::format("evaluation truncates an episode at {} steps; give the environment a time limit",
                      options_.max_episode_steps));
    }
    if (!finished || options_.seeds_each_episode) restart();
    const double total = finished ? finished->reward : reward_;
    --left_;
    steps_ = 0;
    reward_ = 0;
    return total;
  }

 private:
  void restart() {
    runner_.abandon_episode();
    if (runner_.external() != nullptr) runner_.external()->start_evaluation();
  }

  detail::EnvRunner runner_;
  int64_t left_;
  const EvalOptions& options_;
  std::vector<float> state_;
  /// The current episode's length and return so far.
  int64_t steps_ = 0;
  double reward_ = 0;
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
      actions.counts() != own.counts()) {
    refuse("the policy takes {} numbers and acts in {}, but the environment gives {} and takes {}",
           policy.observation_size(), to_string(own), env.observation_space().size(), to_string(actions));
  }
  detail::require_same_actions(own, actions);
  // Ranks can split the episodes only if those are independent. They are not if actions are sampled, or the
  // environment is seeded only once: then all episodes draw from one stream of random numbers.
  const bool is_seeded_once =
      dynamic_cast<const detail::ExternalEnv*>(&env) != nullptr && !options.seeds_each_episode;
  const bool is_shared = options.across_ranks && options.greedy && !is_seeded_once;
  const int64_t count = std::ssize(envs);
  std::vector<EvalShare> shares;
  for (int64_t i = 0; i < count; ++i) {
    if (envs[i]->observation_space() != env.observation_space() || envs[i]->action_space() != actions)
      refuse("environment {} of the batch has other spaces than the first", i);
    const int64_t all = options.episodes / count + (i < options.episodes % count ? 1 : 0);
    const tachy::detail::Rows share =
        is_shared ? tachy::detail::partition_rows(all) : tachy::detail::Rows{all, 0, all};
    const uint64_t seed = detail::seed_for(detail::Stream::evaluation_episodes, options.seed);
    detail::EnvRunner runner(
        envs[i], env, detail::seed_of_environment(seed, i),
        count == 1 ? "evaluation step" : fmt::format("environment {}, its evaluation step", i),
        policy.uses_masks());
    runner.skip_to(share.first);
    shares.emplace_back(std::move(runner), share.count, policy.state_size(), options);
  }
  std::vector<float> action(actions.size());
  Evaluation result;
  while (!std::ranges::all_of(shares, &EvalShare::is_done) &&
         !(options.interrupted && options.interrupted())) {
    for (EvalShare& share : shares) {
      if (share.is_done()) continue;
      if (const std::optional<double> total = share.step(policy, action)) result.returns.push_back(*total);
    }
  }
  if (is_shared) result.returns = tachy::detail::all_gather_values(result.returns);
  return result;
}

}  // namespace tachy::rl
