#include <algorithm>
#include <cmath>
#include <utility>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/rl/agents/memory.h>
#include <tachy/rl/envs/batch_runner.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/her_replay_buffer.h>
#include <tachy/rl/off_policy.h>
#include <tachy/rl/prioritized_replay_buffer.h>
#include <tachy/rl/replay/n_step_queue.h>

namespace tachy::rl {

using tachy::detail::option_name;
using tachy::detail::refuse;

namespace {

std::optional<ActionScale> scale_for(const Space& space, OffPolicyAgent::Actions wanted,
                                     std::string_view algorithm, Device device) {
  if (wanted == OffPolicyAgent::Actions::continuous) return ActionScale(space, algorithm, device);
  GreedyPolicy::count_actions(space, algorithm);
  return std::nullopt;
}

/// The shape of a row for each environment. A single environment gets no batch axis.
Shape rows_of(int64_t count, int64_t size) { return count == 1 ? Shape(size) : Shape(count, size); }

/// Throws if one of `options`, which only the replay `owner` reads, is set for another.
template <class Options>
void require_default_unless(const std::string& replay, std::string_view owner, Options options) {
  if (replay == owner) return;
  Options defaults;
  const experiment::Settings usual = experiment::OptionSet::of(defaults).settings();
  for (const auto& [name, value] : experiment::OptionSet::of(options).settings()) {
    if (value != usual.at(name))
      refuse("{} is for {}, not {}", option_name(name), option_name("replay", owner), replay);
  }
}

}  // namespace

OffPolicyAgent::OffPolicyAgent(std::string_view algorithm, EnvSource env, const Setup& setup,
                               const Loop& loop, const std::vector<std::string>& metric_names, uint64_t seed,
                               Device device, Actions actions)
    : Agent(std::move(env), setup, seed, metric_names, device),
      loop_(loop),
      scale_(scale_for(action_space(), actions, algorithm, device)),
      warm_up_rng_(detail::seed_for(detail::Stream::warm_up, seed), device),
      obs_(zeros(rows_of(n_envs(), row_size()), DType::float32, device)),
      starts_(zeros(rows_of(n_envs(), 1))),
      random_action_([this] { return in_both_units(random_actions()); }),
      chosen_action_([this] {
        const auto mode = eval_mode();
        return in_both_units(explore(obs_normalizer_(obs_)));
      }),
      update_([this] { return mean_over_ranks(update_on_sample()); }),
      action_(2 * n_envs() * action_space().size()) {
  widen_experience();
  // Squashing bounds the actions, so their noise cannot grow the features without limit.
  setup_.actor_mlp.sde_learns_features = true;
  if (loop.gradient_steps == -1)
    loop_.gradient_steps = std::min(loop.train_freq, INT64_MAX / n_envs()) * n_envs();
  if (std::min({loop.batch_size, loop.train_freq, loop_.gradient_steps}) < 1)
    refuse("{}: batch_size, train_freq and gradient_steps must be at least 1", algorithm);
  const detail::AgentSizes sizes{observation_space(), action_space(), setup.actor_mlp.net_arch,
                                 static_cast<double>(loop.batch_size)};
  require_memory(
      detail::off_policy_bytes(sizes, loop.n_critics),
      fmt::format("{} networks of these widths (net_arch) with their targets and optimisers, and this "
                  "batch_size",
                  loop.n_critics + 1),
      device);

  add_tensor("warm_up_rng", Role::loop, warm_up_rng_.state());
  add_counter("skips_random_actions", skips_random_actions_);
  add_hooks(
      "buffer.", Role::experience,
      {[this] { return buffer_->state(); }, [this](const NamedTensors& saved) { buffer_->load_state(saved); },
       [this](const NamedTensors& saved) { buffer_->check_state(saved); }});
  add_value(
      "pending", Role::experience, [this] { return pending_->state(); },
      [this](const Tensor& saved) { pending_->load_state(saved); });
}

void OffPolicyAgent::widen_experience() {
  const ReplaySpec spec{observation_space(),
                        action_space().size(),
                        loop_.buffer_size,
                        mask_size_,
                        n_envs(),
                        loop_.n_steps,
                        columns_,
                        device(),
                        envs_.front().get()};
  buffer_ = new_buffer(spec);
  if (!buffer_) refuse("make_replay gave no buffer");
  pending_ = std::make_unique<detail::NStepQueue>(*buffer_, spec, setup_.gamma);
}

std::unique_ptr<Replay> OffPolicyAgent::new_buffer(const ReplaySpec& spec) const {
  const std::string& name = loop_.replay;
  // With a maker, the option may be that maker's name.
  if (!loop_.make_replay) tachy::detail::index_of_name("replay", name, {"uniform", "prioritized", "her"});
  require_default_unless(name, "prioritized", loop_.prioritized);
  require_default_unless(name, "her", loop_.her);
  if (loop_.make_replay && (name == "prioritized" || name == "her"))
    refuse("give a replay buffer of your own or replay={}, not both", name);
  if (loop_.make_replay) return loop_.make_replay(spec);
  if (name == "prioritized") return std::make_unique<PrioritizedReplayBuffer>(spec, loop_.prioritized);
  if (name == "her") return std::make_unique<HerReplayBuffer>(spec, loop_.her);
  return std::make_unique<ReplayBuffer>(spec);
}

OffPolicyAgent::~OffPolicyAgent() = default;

void OffPolicyAgent::require_memory_until(int64_t step) const {
  // The estimate allocates, and asking the system takes longer than a step, so a little is not asked for.
  constexpr double kLeastChecked = 1 << 20;
  const auto* built_in = dynamic_cast<const ReplayBuffer*>(buffer_.get());
  if (is_gpu(built_in != nullptr ? built_in->device() : device())) return;
  const int64_t rows = std::min(step - steps(), loop_.buffer_size - buffer_->size());
  const auto unpacked_floats = static_cast<double>(2 * row_size() + action_space().size() + 2);
  if (sizeof(float) * unpacked_floats * static_cast<double>(rows) < kLeastChecked) return;
  const double bytes =
      detail::replay_buffer_bytes({observation_space(), action_space(), setup_.actor_mlp.net_arch, 0}, rows);
  if (bytes < kLeastChecked) return;
  require_memory(bytes,
                 fmt::format("a replay buffer of {} steps (buffer_size and steps)", buffer_->size() + rows));
}

Shape OffPolicyAgent::actions_shape() const { return rows_of(n_envs(), action_space().size()); }

Tensor OffPolicyAgent::in_both_units(const Tensor& action) const {
  return stack({action, scale_ ? (*scale_)(action) : action});
}

Tensor OffPolicyAgent::random_actions() const {
  if (scale_) return warm_up_rng_.uniform(actions_shape(), -1, 1);
  const Tensor mask = mask_size_ > 0 ? slice(obs_, -1, observation_space().size()) : Tensor();
  return random_choices(action_space(), n_envs() == 1 ? Shape() : Shape(n_envs()), mask, warm_up_rng_);
}

Transitions OffPolicyAgent::sample() const {
  Transitions batch = buffer_->sample(tachy::detail::shard_of(loop_.batch_size).count, rng_);
  batch.obs = obs_normalizer_(batch.obs);
  batch.reward = reward_normalizer_(batch.reward);
  batch.next_obs = obs_normalizer_(batch.next_obs);
  return batch;
}

Tensor OffPolicyAgent::update_on_sample() {
  const Transitions batch = sample();
  errors_ = {};
  Tensor values = update(batch);
  const Tensor errors = std::exchange(errors_, {});
  if (!batch.weight.defined()) return values;
  if (!errors.defined()) {
    refuse(
        "prioritised replay needs each update's TD errors, and this algorithm gives none: compute the "
        "critic's loss with td_loss() or weighted_loss() of the batch, or use replay=uniform");
  }
  buffer_->set_priorities(errors);
  return values;
}

Tensor OffPolicyAgent::weighted_loss(const Transitions& batch, const Tensor& losses, const Tensor& errors) {
  for (const Tensor& each : {losses, errors}) {
    if (each.shape() == batch.reward.shape()) continue;
    refuse("weighted_loss: the losses and errors must have shape {}, not {}", to_string(batch.reward.shape()),
           to_string(each.shape()));
  }
  if (!batch.weight.defined()) return mean(losses);
  errors_ = detach(abs(errors));
  return mean(batch.weight * losses);
}

Tensor OffPolicyAgent::td_loss(const Transitions& batch, const std::vector<Tensor>& values,
                               const Tensor& target) {
  if (!batch.weight.defined()) return squared_errors(values, target);
  const Tensor errors = stack(values) - target;
  return weighted_loss(batch, sum(square(errors), 0), mean(abs(errors), 0));
}

void OffPolicyAgent::step() {
  detail::BatchRunner& runner = *runner_;
  obs_.copy_from(runner.observations());
  for (int64_t i = 0; i < n_envs(); ++i) {
    const float is_first = runner[i].is_at_start() ? 1 : 0;
    starts_.copy_from(std::span(&is_first, 1), i);
    if (is_first != 0) pending_->flush(i);  // what is left of an abandoned episode
  }
  resample_noise(steps() / n_envs() % loop_.train_freq);
  (steps() < loop_.learning_starts && skips_random_actions_ == 0 ? random_action_ : chosen_action_)().copy_to(
      action_);
  // A NaN action usually follows from a NaN loss that a GPU has not reported yet: report that first.
  if (std::ranges::any_of(action_, [](float value) { return std::isnan(value); })) metrics_.settle();
  try {
    step_rows(std::span(action_).last(action_.size() / 2));
  } catch (...) {  // the step is lost in every environment, so no n-step return may span it
    for (int64_t i = 0; i < n_envs(); ++i) pending_->flush(i);
    throw;
  }
  const size_t size = action_space().size();
  for (int64_t i = 0; i < n_envs(); ++i) {
    if (runner[i].was_idle()) continue;
    const auto& [reward, terminated, truncated] = outcomes()[i];
    pending_->add({i, runner[i].before(), std::span(action_).subspan(i * size, size),
                   static_cast<float>(reward), runner[i].after(), terminated ? 1.0F : 0.0F, columns_of(i)},
                  terminated || truncated);
  }
  after_step();

  if (steps() <= loop_.learning_starts || steps() / n_envs() % loop_.train_freq != 0 || buffer_->size() == 0)
    return;
  const Shard shard(loop_.batch_size);
  for (int64_t i = 0; i < loop_.gradient_steps; ++i) {
    for (const auto& [period, due] : due_) due.set(is_due(period));
    buffer_->prepare(loop_.batch_size, share_passed_);
    note_update(update_());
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
