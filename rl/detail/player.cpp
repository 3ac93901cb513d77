#include <algorithm>
#include <cmath>
#include <cstdio>

#include <tachy/core/random_stream.h>
#include <tachy/experiment/detail/state.h>
#include <tachy/rl/detail/player.h>

namespace tachy::rl::detail {

using tachy::detail::fail;

namespace {

/// Room for the actions of an episode of the usual length, so that a step need not allocate.
constexpr size_t kUsualLength = 1000;

std::string_view name_of(double value) { return std::isnan(value) ? "NaN" : "infinite"; }

}  // namespace

Player::Player(Env* env, const Env& like, uint64_t seed, std::string step_name)
    : env_(env),
      hosted_(dynamic_cast<HostedEnv*>(env)),
      seed_(seed),
      step_name_(std::move(step_name)),
      action_size_(like.action_space().size()),
      before_(like.observation_space().size()),
      now_(before_) {
  actions_.reserve(kUsualLength * action_size_);
}

std::span<const float> Player::observation() {
  if (under_way_) return now_;
  actions_.clear();
  return_ = 0;
  env_->reset(split_seed(seed_, episodes_++), now_);
  check_finite(now_, "the environment's observation at reset");
  under_way_ = true;
  return now_;
}

Outcome Player::step(std::span<const float> action) {
  observation();
  check_finite(action, "the policy's action");
  under_way_ = false;
  before_ = now_;
  const Outcome outcome = env_->step(action, now_);
  check_finite(now_, "the environment's observation");
  if (!std::isfinite(static_cast<float>(outcome.reward))) {
    fail("{} {}: the environment's reward is {}", step_name_, steps_ + 1, name_of(outcome.reward));
  }
  was_idle_ = hosted_ != nullptr && hosted_->was_idle();
  note_step(was_idle_ ? action.first(0) : action, outcome);
  return outcome;
}

void Player::follow_start(std::span<const float> observation) {
  actions_.clear();
  return_ = 0;
  ++episodes_;
  std::ranges::copy(observation, now_.begin());
  under_way_ = true;
}

void Player::follow_step(std::span<const float> action, std::span<const float> observation,
                         const Outcome& outcome) {
  before_.swap(now_);
  std::ranges::copy(observation, now_.begin());
  note_step(action, outcome);
}

void Player::follow_load(double episode_return, bool is_under_way) {
  return_ = episode_return;
  under_way_ = is_under_way;
}

void Player::note_step(std::span<const float> action, const Outcome& outcome) {
  ++steps_;
  actions_.insert(actions_.end(), action.begin(), action.end());
  return_ += outcome.reward;
  under_way_ = !outcome.terminated && !outcome.truncated;
}

void Player::check_finite(std::span<const float> values, std::string_view source) const {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i]))
      fail("{} {}: {} is {} in dimension {}", step_name_, steps_ + 1, source, name_of(values[i]), i);
  }
}

NamedTensors Player::state() const {
  const bool midway = under_way_ && !actions_.empty();
  const std::span<const float> actions(actions_.data(), midway ? actions_.size() : 0);
  return {{"seed", experiment::detail::integer_tensor(static_cast<int64_t>(seed_))},
          {"steps", experiment::detail::integer_tensor(steps_)},
          {"episode", experiment::detail::integer_tensor(episodes_ - (under_way_ ? 1 : 0))},
          {"actions", Tensor::from(actions, Shape(std::ssize(actions) / action_size_, action_size_))},
          {"observation", Tensor::from(midway ? now_ : std::vector<float>(now_.size()))}};
}

void Player::check_state(const NamedTensors& state) const {
  for (const char* name : {"steps", "episode"}) experiment::detail::count_in(state, name);
  experiment::detail::tensor_in(state, "seed").item<int64_t>();
  const Shape& actions = experiment::detail::tensor_in(state, "actions").shape();
  if (actions.rank() != 2 || actions[1] != action_size_ ||
      experiment::detail::tensor_in(state, "observation").numel() != std::ssize(now_)) {
    tachy::detail::refuse("the environment's observations or actions have another size");
  }
}

void Player::load_state(const NamedTensors& state) {
  seed_ = experiment::detail::tensor_in(state, "seed").item<int64_t>();
  episodes_ = experiment::detail::count_in(state, "episode");
  under_way_ = false;
  const std::vector<float> actions = experiment::detail::tensor_in(state, "actions").to_vector<float>();
  const std::vector<float> observation =
      experiment::detail::tensor_in(state, "observation").to_vector<float>();
  if (env_ == nullptr && !actions.empty()) {
    follow_start(observation);
    actions_ = actions;
  }
  const bool replays = env_ != nullptr && (hosted_ == nullptr || !hosted_->is_member());
  for (size_t i = 0; replays && i < actions.size() && (i == 0 || under_way_); i += action_size_) {
    step(std::span(actions).subspan(i, action_size_));
  }
  steps_ = experiment::detail::count_in(state, "steps");
  if (actions.empty() || (under_way_ && now_ == observation)) return;
  std::fputs(replays ? "warning: the environment did not repeat the saved episode from its seed and actions, "
                       "so a new one starts\n"
                     : "warning: an environment of this batch cannot play its saved episode again, so a new "
                       "one starts\n",
             stderr);
  under_way_ = false;
}

}  // namespace tachy::rl::detail
