#include <algorithm>
#include <cmath>

#include <tachy/core/ops.h>
#include <tachy/experiment/detail/state.h>
#include <tachy/rl/agent.h>
#include <tachy/rl/detail/player.h>
#include <tachy/rl/detail/streams.h>

namespace tachy::rl {

using detail::seed_for;
using detail::Stream;

namespace {

std::vector<std::string> with_episode_metrics(std::vector<std::string> names) {
  names.insert(names.begin(), {"episode_return", "episode_length"});
  return names;
}

std::unique_ptr<Env> not_null(std::unique_ptr<Env> env) {
  if (!env) tachy::detail::refuse("an agent needs an environment, and was given a null pointer");
  return env;
}

}  // namespace

Agent::Agent(std::unique_ptr<Env> env, uint64_t seed, const std::vector<std::string>& metric_names)
    : Trainer(with_episode_metrics(metric_names)),
      env_(not_null(std::move(env))),
      observation_space_(env_->observation_space()),
      action_space_(env_->action_space()),
      player_(std::make_unique<detail::Player>(*env_, seed_for(Stream::training_episodes, seed), "step")) {}

Agent::~Agent() = default;

int64_t Agent::steps() const {
  forbid_in_compile("steps() would be frozen; keep a count in a tensor");
  return player_->steps();
}

std::span<const float> Agent::observation() { return player_->observation(); }

TensorFile Agent::model() const {
  TensorFile file = policy().model();
  file.metadata.insert(labels_.begin(), labels_.end());
  return file;
}

Outcome Agent::play(std::span<const float> action) {
  const Outcome outcome = player_->step(action);
  if (outcome.terminated || outcome.truncated) {
    metrics_.add("episode_return", player_->episode_return());
    metrics_.add("episode_length", static_cast<double>(player_->episode_length()));
  }
  return outcome;
}

OffPolicyAgent::OffPolicyAgent(std::string_view algorithm, std::unique_ptr<Env> env, const Loop& loop,
                               std::vector<std::string> figures, uint64_t seed, Device device)
    : Agent(std::move(env), seed, figures),
      loop_(loop),
      scale_(action_space(), algorithm, device),
      buffer_(loop.buffer_size, observation_space().size(), action_space().size(), device),
      rng_(seed_for(Stream::networks, seed), device),
      warm_up_rng_(seed_for(Stream::warm_up, seed), device),
      obs_(zeros({observation_space().size()}, DType::float32, device)),
      random_action_([this] {
        const Tensor action = warm_up_rng_.uniform({action_space().size()}, -1, 1);
        return stack({action, scale_(action)});
      }),
      chosen_action_([this] {
        const Tensor action = explore(obs_);
        return stack({action, scale_(action)});
      }),
      update_([this] { return update(buffer_.sample(loop_.batch_size, rng_)); }),
      action_(2 * action_space().size()),
      figure_names_(std::move(figures)) {
  if (std::min({loop.batch_size, loop.train_freq, loop.gradient_steps}) < 1) {
    tachy::detail::refuse("{}: batch_size, train_freq and gradient_steps must be at least 1", algorithm);
  }
}

void OffPolicyAgent::step() {
  obs_.copy_from(observation());
  (steps() < loop_.learning_starts ? random_action_ : chosen_action_)().copy_to(action_);
  // A loss that is not yet read may say why.
  if (std::ranges::any_of(action_, [](float value) { return std::isnan(value); })) metrics_.settle();
  const size_t size = action_.size() / 2;
  const Outcome outcome = play(std::span(action_).last(size));
  buffer_.add(player_->before(), std::span(action_).first(size), static_cast<float>(outcome.reward),
              player_->after(), outcome.terminated);
  if (steps() <= loop_.learning_starts || steps() % loop_.train_freq != 0) return;
  for (int64_t i = 0; i < loop_.gradient_steps; ++i) update_once();
}

int64_t OffPolicyAgent::updates() const {
  forbid_in_compile("updates() would be frozen; use every(), or keep a count in a tensor");
  return updates_;
}

bool OffPolicyAgent::every(int64_t period) {
  if (period < 1) tachy::detail::refuse("every: the period must be at least 1, not {}", period);
  return due_.try_emplace(period, is_due(period)).first->second.on();
}

void OffPolicyAgent::update_once() {
  for (const auto& [period, due] : due_) due.set(is_due(period));
  const Tensor figures = update_();
  ++updates_;
  metrics_.when_ready(figures,
                      [this, step = steps()](std::span<const float> values) { note_figures(step, values); });
}

void OffPolicyAgent::note_figures(int64_t step, std::span<const float> figures) {
  if (figures.size() != figure_names_.size())
    tachy::detail::refuse("update() gave {} figures for {} names", figures.size(), figure_names_.size());
  for (size_t i = 0; i < figures.size(); ++i) {
    if (!std::isfinite(figures[i])) {
      tachy::detail::fail("step {}: {} is {}; try a lower learning rate, or smaller rewards and observations",
                          step, figure_names_[i], std::isnan(figures[i]) ? "NaN" : "infinite");
    }
    metrics_.add(figure_names_[i], figures[i]);
  }
}

NamedTensors OffPolicyAgent::fixed_size_state() const {
  NamedTensors state = learned();
  state.insert({{"rng", rng_.state()},
                {"warm_up_rng", warm_up_rng_.state()},
                {"updates", experiment::detail::integer_tensor(updates_)},
                {"metrics", metrics_.state()}});
  return state;
}

NamedTensors OffPolicyAgent::state() const {
  NamedTensors state = fixed_size_state();
  state.merge(with_prefix("buffer.", buffer_.state()));
  state.merge(with_prefix("env.", player_->state()));
  return state;
}

void OffPolicyAgent::load_state(const NamedTensors& state) {
  metrics_.discard();
  NamedTensors fixed = state;
  std::erase_if(fixed, [](const auto& entry) {
    return entry.first.starts_with("buffer.") || entry.first.starts_with("env.");
  });
  // All is checked before the buffer, which checks its own part, is written.
  const NamedTensors own = fixed_size_state();
  check_assignable(own, fixed);
  player_->check_state(under_prefix("env.", state));
  const int64_t updates = experiment::detail::count_in(state, "updates");
  buffer_.load_state(under_prefix("buffer.", state));
  assign_all(own, fixed);
  updates_ = updates;
  metrics_.load_state(own.at("metrics"));
  player_->load_state(under_prefix("env.", state));
}

}  // namespace tachy::rl
