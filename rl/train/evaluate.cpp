#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <optional>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/rl/envs/env_runner.h>
#include <tachy/rl/envs/single_env.h>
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

std::optional<double> Evaluation::success_rate() const {
  if (successes.empty()) return std::nullopt;
  return std::accumulate(successes.begin(), successes.end(), 0.0) / std::ssize(successes);
}

namespace {

/// One VectorEnv's share of an evaluation.
class EvalShare {
 public:
  EvalShare(VectorEnv& env, std::span<detail::Slot> slots, int64_t episodes, const Policy& policy,
            const EvalOptions& options)
      : runner_(env, slots),
        policy_(policy),
        options_(options),
        left_(episodes),
        players_(slots.size(), {std::vector<float>(policy.state_size())}),
        actions_(slots.size() * policy.action_space().size()) {
    restart();
  }

  bool is_done() const { return left_ == 0; }

  /// Takes a step, and adds the episodes that it ends to `result`.
  void step(Evaluation& result) {
    runner_.start_episodes();
    const std::span<const detail::Slot> slots = runner_.slots();
    for (size_t i = 0; i < slots.size(); ++i) choose_action(slots[i], i);
    runner_.step(actions_);
    idle_steps_ = std::ranges::all_of(slots, &detail::Slot::was_idle) ? idle_steps_ + 1 : 0;
    if (idle_steps_ >= std::max<int64_t>(options_.max_episode_steps, 2))
      refuse("evaluate: every environment has been waiting for {} steps", idle_steps_);
    bool must_restart = false;
    for (size_t i = 0; i < slots.size(); ++i) must_restart |= count_step(static_cast<int64_t>(i), result);
    if (must_restart) restart();
  }

 private:
  /// The policy's side of one environment.
  struct Player {
    std::vector<float> state;
    /// The current episode's length and return so far, and whether it is one of the evaluation's.
    int64_t steps = 0;
    double reward = 0;
    bool counts = false;
    /// The latest that it has reported: a task's episode may span several of the policy's.
    std::optional<bool> success = {};
  };

  void choose_action(const detail::Slot& slot, size_t i) {
    if (slot.is_waiting()) return;
    std::vector<float>& state = players_[i].state;
    if (slot.is_at_start()) std::ranges::fill(state, 0.0F);
    const size_t size = policy_.observation_size();
    const size_t width = policy_.action_space().size();
    policy_.predict(slot.after().first(size), std::span(actions_).subspan(i * width, width),
                    {options_.greedy, slot.after().subspan(size), state});
  }

  /// Returns whether the environments must start again.
  bool count_step(int64_t env, Evaluation& result) {
    const detail::Slot& slot = runner_.slots()[env];
    Player& player = players_[env];
    if (slot.was_idle()) return false;
    if (player.steps++ == 0) {
      player.counts = running_ < left_;
      running_ += player.counts ? 1 : 0;
      player.reward = 0;
      player.success.reset();
    }
    if (slot.result().success) player.success = slot.result().success;
    player.reward += slot.result().outcome.reward;
    const std::optional<detail::EpisodeTotals>& finished = slot.finished();
    if (!finished && (!player.counts || player.steps < options_.max_episode_steps)) return false;
    player.steps = 0;
    if (!player.counts) return false;
    if (!finished) {
      player.success = runner_.success(env);
      tachy::detail::warn_once(
          fmt::format("evaluation truncates an episode at {} steps; give the environment a time limit",
                      options_.max_episode_steps));
    }
    result.returns.push_back(finished ? finished->reward : player.reward);
    if (player.success) result.successes.push_back(*player.success ? 1 : 0);
    --left_;
    --running_;
    return !finished || (options_.seeds_each_episode && players_.size() == 1);
  }

  void restart() {
    runner_.abandon_episodes();
    if (runner_.external() != nullptr) runner_.external()->start_evaluation();
    for (Player& player : players_) player.steps = 0;
    running_ = 0;
  }

  detail::EnvRunner runner_;
  const Policy& policy_;
  const EvalOptions& options_;
  /// The episodes that have yet to end, and how many of those have begun.
  int64_t left_;
  int64_t running_ = 0;
  int64_t idle_steps_ = 0;
  std::vector<Player> players_;
  std::vector<float> actions_;
};

/// The batches have the same size.
Evaluation evaluate_batches(const Policy& policy, const std::vector<VectorEnv*>& envs,
                            const EvalOptions& options) {
  VectorEnv& env = *envs.front();
  const int64_t size = env.size();
  if (size < 1) refuse("a vector environment's size must be at least 1, not {}", size);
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
  const bool is_seeded_once = detail::as_external(env) != nullptr && !options.seeds_each_episode;
  const bool is_shared = options.across_ranks && options.greedy && !is_seeded_once && size == 1;
  const int64_t count = std::ssize(envs);
  std::vector<detail::Slot> slots = detail::EnvRunner::make_slots(
      env, count * size, detail::seed_for(detail::Stream::evaluation_episodes, options.seed),
      "evaluation step", policy.uses_masks());
  std::vector<EvalShare> shares;
  for (int64_t i = 0; i < count; ++i) {
    detail::require_same_spaces(*envs[i], env, i);
    const int64_t all = options.episodes / count + (i < options.episodes % count ? 1 : 0);
    const tachy::detail::Rows share =
        is_shared ? tachy::detail::partition_rows(all) : tachy::detail::Rows{all, 0, all};
    slots[i * size].skip_to(share.first);
    shares.emplace_back(*envs[i], std::span(slots).subspan(i * size, size), share.count, policy, options);
  }
  Evaluation result;
  while (!std::ranges::all_of(shares, &EvalShare::is_done) &&
         !(options.interrupted && options.interrupted())) {
    for (EvalShare& share : shares) {
      if (!share.is_done()) share.step(result);
    }
  }
  if (!is_shared) return result;
  return {tachy::detail::all_gather_values(result.returns),
          tachy::detail::all_gather_values(result.successes)};
}

}  // namespace

Evaluation evaluate(const Policy& policy, Env& env, const EvalOptions& options) {
  return evaluate(policy, std::vector{&env}, options);
}

Evaluation evaluate(const Policy& policy, const std::vector<Env*>& envs, const EvalOptions& options) {
  if (envs.empty() || std::ranges::count(envs, nullptr) > 0)
    refuse("evaluate needs environments, and none may be null");
  std::deque<detail::SingleEnv> singles;
  std::vector<VectorEnv*> batches;
  batches.reserve(envs.size());
  for (Env* env : envs) batches.push_back(&singles.emplace_back(*env));
  return evaluate_batches(policy, batches, options);
}

Evaluation evaluate(const Policy& policy, VectorEnv& env, const EvalOptions& options) {
  return evaluate_batches(policy, {&env}, options);
}

}  // namespace tachy::rl
