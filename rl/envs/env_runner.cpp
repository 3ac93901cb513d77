#include <algorithm>
#include <cmath>
#include <utility>

#include <tachy/core/random_stream.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/envs/env_runner.h>

namespace tachy::rl::detail {

using experiment::detail::count_in;
using experiment::detail::integer_tensor;
using experiment::detail::tensor_in;
using tachy::detail::fail;

namespace {

/// Room for the actions of an episode of the usual length, so that a step need not allocate.
constexpr size_t kUsualLength = 1000;

std::string_view name_of(double value) { return std::isnan(value) ? "NaN" : "infinite"; }

}  // namespace

EnvRunner::EnvRunner(Env* env, const Env& like, uint64_t seed, std::string step_name)
    : env_(env),
      hosted_(dynamic_cast<HostedEnv*>(env)),
      seed_(seed),
      step_name_(std::move(step_name)),
      action_size_(like.action_space().size()),
      before_(like.observation_space().size()),
      now_(before_),
      keeps_actions_((env != nullptr ? *env : like).replays_on_resume()) {
  if (keeps_actions_) actions_.reserve(kUsualLength * action_size_);
}

void EnvRunner::begin_episode() {
  actions_.clear();
  followed_state_.clear();
  return_ = 0;
  length_ = 0;
}

std::span<const float> EnvRunner::observation() {
  if (under_way_) return now_;
  begin_episode();
  env_->reset(split_seed(seed_, episodes_++), now_);
  check_finite(now_, "the environment's observation at reset");
  under_way_ = true;
  return now_;
}

Outcome EnvRunner::step(std::span<const float> action) {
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
  note_step(action, outcome);
  if (hosted_ != nullptr) finished_ = hosted_->finished_episode();
  return outcome;
}

void EnvRunner::follow_start(std::span<const float> observation) {
  begin_episode();
  ++episodes_;
  std::ranges::copy(observation, now_.begin());
  under_way_ = true;
}

void EnvRunner::follow_step(std::span<const float> action, std::span<const float> observation,
                            const Outcome& outcome, const std::optional<EpisodeTotals>& finished) {
  before_.swap(now_);
  std::ranges::copy(observation, now_.begin());
  note_step(action, outcome);
  finished_ = finished;
  followed_state_.clear();
}

void EnvRunner::follow_env_state(std::string state) { followed_state_ = std::move(state); }

void EnvRunner::follow_load(double episode_return, bool is_under_way) {
  return_ = episode_return;
  under_way_ = is_under_way;
}

void EnvRunner::note_step(std::span<const float> action, const Outcome& outcome) {
  ++steps_;
  if (!was_idle_) ++length_;
  if (keeps_actions_) actions_.insert(actions_.end(), action.begin(), action.end());
  return_ += outcome.reward;
  under_way_ = !outcome.terminated && !outcome.truncated;
  finished_.reset();
  if (!under_way_) finished_ = {return_, static_cast<double>(length_)};
}

void EnvRunner::check_finite(std::span<const float> values, std::string_view source) const {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i]))
      fail("{} {}: {} is {} in dimension {}", step_name_, steps_ + 1, source, name_of(values[i]), i);
  }
}

std::string EnvRunner::env_state() const {
  if (env_ == nullptr) return followed_state_;
  return episodes_ > 0 || hosted_ != nullptr ? env_->save_state() : std::string();
}

NamedTensors EnvRunner::state() const {
  const std::span<const float> actions(actions_.data(), under_way_ ? actions_.size() : 0);
  NamedTensors state{
      {"seed", integer_tensor(static_cast<int64_t>(seed_))},
      {"steps", integer_tensor(steps_)},
      {"episode", integer_tensor(episodes_ - (under_way_ ? 1 : 0))},
      {"actions", Tensor::from(actions, Shape(std::ssize(actions) / action_size_, action_size_))},
      {"observation", Tensor::from(under_way_ ? now_ : std::vector<float>(now_.size()))}};
  if (under_way_) state["totals"] = Tensor::from(std::vector{return_, static_cast<double>(length_)});
  if (const std::string bytes = env_state(); !bytes.empty())
    state["state"] = Tensor::from(std::vector<uint8_t>(bytes.begin(), bytes.end()));
  return state;
}

void EnvRunner::check_state(const NamedTensors& state) const {
  for (const char* name : {"steps", "episode"}) count_in(state, name);
  tensor_in(state, "seed").item<int64_t>();
  const Shape& actions = tensor_in(state, "actions").shape();
  if (actions.rank() != 2 || actions[1] != action_size_ ||
      tensor_in(state, "observation").numel() != std::ssize(now_)) {
    tachy::detail::refuse("the environment's observations or actions have another size");
  }
  if (!state.contains("totals")) return;
  const std::vector<double> totals = state.at("totals").to_vector<double>();
  if (totals.size() != 2 || !(totals[1] >= 0 && totals[1] <= static_cast<double>(count_in(state, "steps"))))
    tachy::detail::refuse("an episode's totals must be its return and its length");
}

bool EnvRunner::load_state(const NamedTensors& state) {
  seed_ = tensor_in(state, "seed").item<int64_t>();
  steps_ = count_in(state, "steps");
  now_ = tensor_in(state, "observation").to_vector<float>();
  const std::vector<float> actions = tensor_in(state, "actions").to_vector<float>();
  begin_episode();
  actions_.insert(actions_.end(), actions.begin(), actions.end());
  // Format 1 has no totals, and there the actions tell how far the episode has come.
  length_ = std::ssize(actions) / action_size_;
  under_way_ = length_ > 0 || state.contains("totals");
  if (state.contains("totals")) {
    const std::vector<double> totals = state.at("totals").to_vector<double>();
    return_ = totals[0];
    length_ = static_cast<int64_t>(totals[1]);
  }
  episodes_ = count_in(state, "episode") + (under_way_ ? 1 : 0);
  const std::vector<uint8_t> stored =
      state.contains("state") ? state.at("state").to_vector<uint8_t>() : std::vector<uint8_t>();
  const std::string bytes(stored.begin(), stored.end());
  if (env_ == nullptr) {
    followed_state_ = bytes;
    return true;
  }

  const bool was_under_way = std::exchange(under_way_, false);
  if ((hosted_ != nullptr || !bytes.empty()) && env_->load_state(bytes)) {
    under_way_ = was_under_way;
    return true;
  }
  // Between episodes, a native environment has nothing to restore: the next seed decides everything.
  if (!was_under_way) return hosted_ == nullptr || steps_ == 0 || hosted_->rewind(bytes);
  const bool has_actions = std::ssize(actions_) == length_ * action_size_;
  if (!has_actions || !(hosted_ != nullptr ? hosted_->rewind(bytes) : env_->replays_on_resume()))
    return false;
  if (replay()) return true;
  under_way_ = false;
  if (hosted_ != nullptr) hosted_->load_state(bytes);  // takes the replay out of the wrappers' statistics
  return false;
}

bool EnvRunner::replay() {
  const std::vector<float> actions = actions_;
  const std::vector<float> expected = now_;
  const int64_t steps = steps_;
  --episodes_;
  observation();
  for (size_t i = 0; i < actions.size() && under_way_; i += action_size_)
    step(std::span(actions).subspan(i, action_size_));
  steps_ = steps;
  return under_way_ && now_ == expected;
}

}  // namespace tachy::rl::detail
