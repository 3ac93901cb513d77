#include <algorithm>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/agents/memory.h>
#include <tachy/rl/envs/batch_runner.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/off_policy.h>
#include <tachy/rl/replay/n_step_queue.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

std::optional<ActionScale> scale_for(const Space& space, OffPolicyAgent::Actions wanted,
                                     std::string_view algorithm, Device device) {
  if (wanted == OffPolicyAgent::Actions::continuous) return ActionScale(space, algorithm, device);
  if (space.is_discrete()) return std::nullopt;
  refuse(
      "{} needs discrete actions, and the environment's are {}; SAC, TD3, DDPG, PPO, TRPO and VPG take those",
      algorithm, to_string(space));
}

/// The shape of a row for each environment. A single environment gets no batch axis.
Shape rows_of(int64_t count, int64_t size) { return count == 1 ? Shape(size) : Shape(count, size); }

}  // namespace

OffPolicyAgent::OffPolicyAgent(std::string_view algorithm, EnvSource env, const Setup& setup,
                               const Loop& loop, const std::vector<std::string>& metric_names, uint64_t seed,
                               Device device, Actions actions)
    : Agent(std::move(env), setup, seed, metric_names, device),
      loop_(loop),
      scale_(scale_for(action_space(), actions, algorithm, device)),
      buffer_(loop.buffer_size, observation_space().size(), action_space().size(), device),
      pending_(std::make_unique<detail::NStepQueue>(
          buffer_, n_envs(), loop.n_steps, observation_space().size(), action_space().size(), setup.gamma)),
      warm_up_rng_(detail::seed_for(detail::Stream::warm_up, seed), device),
      obs_(zeros(rows_of(n_envs(), observation_space().size()), DType::float32, device)),
      starts_(zeros(rows_of(n_envs(), 1))),
      random_action_([this] {
        return in_both_units(
            scale_ ? warm_up_rng_.uniform(actions_shape(), -1, 1)
                   : warm_up_rng_.integers(actions_shape(), action_space().count()).to(DType::float32));
      }),
      chosen_action_([this] {
        std::optional<nn::InMode> mode;
        if (const auto* own = dynamic_cast<const NetworkPolicy*>(&policy()))
          mode.emplace(own->body().module(), false);
        return in_both_units(explore(obs_normalizer_(obs_)));
      }),
      update_([this] { return mean_over_ranks(update(sample())); }),
      action_(2 * n_envs() * action_space().size()) {
  if (loop.gradient_steps == -1)
    loop_.gradient_steps = std::min(loop.train_freq, INT64_MAX / n_envs()) * n_envs();
  if (std::min({loop.batch_size, loop.train_freq, loop_.gradient_steps}) < 1)
    refuse("{}: batch_size, train_freq and gradient_steps must be at least 1", algorithm);
  // On the CPU the buffer takes memory only as it fills, so its size must be added to the estimate.
  const detail::AgentSizes sizes{observation_space(), action_space(), setup.net_arch,
                                 static_cast<double>(loop.batch_size)};
  require_memory(
      detail::off_policy_bytes(sizes, loop.n_critics) +
          (is_gpu(device) ? 0 : detail::replay_buffer_bytes(sizes, loop.buffer_size)),
      fmt::format("{} networks of these widths (net_arch) with their targets and optimisers, this batch_size "
                  "and this buffer_size",
                  loop.n_critics + 1),
      device);

  add_tensor("warm_up_rng", Role::loop, warm_up_rng_.state());
  add_counter("skips_random_actions", skips_random_actions_);
  add_hooks(
      "buffer.", Role::experience,
      {std::bind_front(&ReplayBuffer::state, &buffer_), std::bind_front(&ReplayBuffer::load_state, &buffer_),
       std::bind_front(&ReplayBuffer::check_state, &buffer_)});
  add_value("pending", Role::experience, std::bind_front(&detail::NStepQueue::state, pending_.get()),
            std::bind_front(&detail::NStepQueue::load_state, pending_.get()));
}

OffPolicyAgent::~OffPolicyAgent() = default;

Shape OffPolicyAgent::actions_shape() const { return rows_of(n_envs(), action_space().size()); }

Tensor OffPolicyAgent::in_both_units(const Tensor& action) const {
  return stack({action, scale_ ? (*scale_)(action) : action});
}

Transitions OffPolicyAgent::sample() const {
  const auto [obs, action, reward, next_obs, terminated] =
      buffer_.sample(tachy::detail::shard_of(loop_.batch_size).count, rng_);
  return {obs_normalizer_(obs), action, reward_normalizer_(reward), obs_normalizer_(next_obs), terminated};
}

void OffPolicyAgent::step() {
  detail::BatchRunner& runner = *runner_;
  obs_.copy_from(runner.observations());
  for (int64_t i = 0; i < n_envs(); ++i) {
    const float is_first = runner[i].is_at_start() ? 1 : 0;
    starts_.copy_from(std::span(&is_first, 1), i);
    if (is_first != 0) pending_->flush(i);  // what is left of an abandoned episode
  }
  (steps() < loop_.learning_starts && skips_random_actions_ == 0 ? random_action_ : chosen_action_)().copy_to(
      action_);
  // A NaN action usually follows from a NaN loss that a GPU has not reported yet: report that first.
  if (std::ranges::any_of(action_, [](float value) { return std::isnan(value); })) metrics_.settle();
  try {
    step_envs(std::span(action_).last(action_.size() / 2));
  } catch (...) {  // the step is lost in every environment, so no n-step return may span it
    for (int64_t i = 0; i < n_envs(); ++i) pending_->flush(i);
    throw;
  }
  const size_t size = action_space().size();
  for (int64_t i = 0; i < n_envs(); ++i) {
    if (runner[i].was_autoreset()) continue;
    pending_->add(i, runner[i].before(), std::span(action_).subspan(i * size, size), runner[i].after(),
                  outcomes()[i]);
  }
  after_step();

  if (steps() <= loop_.learning_starts || steps() / n_envs() % loop_.train_freq != 0 || buffer_.size() == 0)
    return;
  const Shard shard(loop_.batch_size);
  for (int64_t i = 0; i < loop_.gradient_steps; ++i) {
    for (const auto& [period, due] : due_) due.set(is_due(period));
    count_update(update_(), 0);
  }
}

bool OffPolicyAgent::every(int64_t period) {
  if (period < 1) refuse("every: the period must be at least 1, not {}", period);
  return due_.try_emplace(period, is_due(period)).first->second.on();
}

bool OffPolicyAgent::has_reached(int64_t interval) const {
  if (interval < 1) refuse("has_reached: the interval must be at least 1, not {}", interval);
  return steps() / interval > (steps() - n_envs()) / interval;
}

}  // namespace tachy::rl
