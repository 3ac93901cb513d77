#include <cmath>
#include <numeric>

#include <tachy/core/detail/fail.h>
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

Evaluation evaluate(const Policy& policy, Env& env, const EvalOptions& options) {
  if (options.episodes < 1) refuse("episodes must be at least 1, not {}", options.episodes);
  const Space actions = env.action_space();
  const Space& own = policy.action_space();
  if (env.observation_space().size() != policy.observation_size() || actions.size() != own.size() ||
      actions.count() != own.count()) {
    refuse("the policy takes {} numbers and acts in {}, but the environment gives {} and takes {}",
           policy.observation_size(), to_string(own), env.observation_space().size(), to_string(actions));
  }
  detail::Player player(env, detail::seed_for(detail::Stream::evaluation_episodes, options.seed),
                        "evaluation step");
  std::vector<float> action(actions.size());
  Evaluation result;
  while (std::ssize(result.returns) < options.episodes && !(options.interrupted && options.interrupted())) {
    policy.predict(player.observation(), action, options.greedy);
    const Outcome outcome = player.step(action);
    if (outcome.terminated || outcome.truncated) result.returns.push_back(player.episode_return());
  }
  return result;
}

}  // namespace tachy::rl
