#include <algorithm>
#include <cmath>
#include <utility>

#include <tachy/core/random_stream.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/envs/env_runner.h>
#include <tachy/rl/envs/space_values.h>

namespace tachy::rl::detail {

using experiment::detail::count_in;
using experiment::detail::integer_tensor;
using experiment::detail::tensor_in;
using tachy::detail::fail;

namespace {

/// Steps of an episode whose actions are stored without allocating.
constexpr size_t kReservedSteps = 1000;

std::string_view non_finite_name(double value) { return std::isnan(value) ? "NaN" : "infinite"; }

}  // namespace

EnvRunner::EnvRunner(Env* env, const Env& prototype, uint64_t seed, std::string step_name, bool uses_masks)
    : env_(env),
      external_(dynamic_cast<ExternalEnv*>(env)),
      seed_(seed),
      step_name_(std::move(step_name)),
      observation_space_(prototype.observation_space()),
      action_space_(prototype.action_space()),
      action_size_(action_space_.size()),
      before_(observation_space_.size() + (uses_masks ? action_space_.mask_size() : 0)),
      now_(before_),
      keeps_actions_((env != nullptr ? *env : prototype).replays_on_resume()) {
  if (keeps_actions_) actions_.reserve(kReservedSteps * action_size_);
}

void EnvRunner::clear_episode() {
  actions_.clear();
  mirrored_state_.clear();
  return_ = 0;
  length_ = 0;
}

std::span<const float> EnvRunner::observation() {
  if (in_episode_) return now_;
  clear_episode();
  env_->reset(split_seed(seed_, episodes_++), own_observation());
  check_value(own_observation(), observation_space_, "the environment's observation at reset");
  read_mask({});
  in_episode_ = true;
  return now_;
}

Outcome EnvRunner::step(std::span<const float> action) {
  observation();
  check_value(action, action_space_, "the policy's action");
  if (const int64_t i = mask().empty() ? -1 : first_masked(action, mask(), action_space_); i >= 0)
    fail("{} {}: the algorithm chose the masked action {} in dimension {}", step_name_, steps_ + 1, action[i],
         i);
  in_episode_ = false;
  before_ = now_;
  const Outcome outcome = env_->step(action, own_observation());
  check_value(own_observation(), observation_space_, "the environment's observation");
  read_mask(outcome);
  if (!std::isfinite(static_cast<float>(outcome.reward)))
    fail("{} {}: the environment's reward is {}", step_name_, steps_ + 1, non_finite_name(outcome.reward));
  was_autoreset_ = external_ != nullptr && external_->was_autoreset();
  record_step(action, outcome);
  if (external_ != nullptr) finished_ = external_->finished_episode();
  return outcome;
}

void EnvRunner::mirror_reset(std::span<const float> observation) {
  clear_episode();
  ++episodes_;
  std::ranges::copy(observation, now_.begin());
  in_episode_ = true;
}

void EnvRunner::mirror_step(std::span<const float> action, std::span<const float> observation,
                            const Outcome& outcome, const std::optional<EpisodeTotals>& finished) {
  before_.swap(now_);
  std::ranges::copy(observation, now_.begin());
  record_step(action, outcome);
  finished_ = finished;
  mirrored_state_.clear();
}

void EnvRunner::mirror_load(double episode_return, bool in_episode) {
  return_ = episode_return;
  in_episode_ = in_episode;
}

void EnvRunner::record_step(std::span<const float> action, const Outcome& outcome) {
  ++steps_;
  if (!was_autoreset_) ++length_;
  if (keeps_actions_) actions_.insert(actions_.end(), action.begin(), action.end());
  return_ += outcome.reward;
  in_episode_ = !outcome.terminated && !outcome.truncated;
  finished_.reset();
  if (!in_episode_) finished_ = {return_, static_cast<double>(length_)};
}

void EnvRunner::check_value(std::span<const float> value, const Space& space, std::string_view source) const {
  if (const std::string fault = fault_in(value, space); !fault.empty())
    fail("{} {}: {} {}", step_name_, steps_ + 1, source, fault);
}

// No action follows the end of an episode, so a mask may then allow nothing. Networks get one that allows
// all.
void EnvRunner::read_mask(const Outcome& outcome) {
  if (mask().empty()) return;
  const auto allow_all = [this] { std::ranges::fill(mask(), 1.0F); };
  if (outcome.terminated) return allow_all();
  if (!env_->action_masks(mask())) {
    tachy::detail::refuse(
        "action_masks is set, but the environment has no action_masks() and no info[\"action_mask\"]");
  }
  for (float& entry : mask()) entry = entry != 0 ? 1 : 0;
  const int64_t blocked = first_without_choice(mask(), action_space_);
  if (blocked >= 0 && outcome.truncated) return allow_all();
  if (blocked >= 0) {
    tachy::detail::refuse("{} {}: the action mask allows no choice in dimension {}; end the episode instead",
                          step_name_, steps_ + 1, blocked);
  }
}

std::string EnvRunner::env_state() const {
  if (env_ == nullptr) return mirrored_state_;
  return episodes_ > 0 || external_ != nullptr ? env_->save_state() : std::string();
}

NamedTensors EnvRunner::state() const {
  const std::span<const float> actions(actions_.data(), in_episode_ ? actions_.size() : 0);
  NamedTensors state{
      {"seed", integer_tensor(static_cast<int64_t>(seed_))},
      {"steps", integer_tensor(steps_)},
      {"episode", integer_tensor(episodes_ - (in_episode_ ? 1 : 0))},
      {"actions", Tensor::from(actions, Shape(std::ssize(actions) / action_size_, action_size_))},
      {"observation", Tensor::from(in_episode_ ? now_ : std::vector<float>(now_.size()))}};
  if (in_episode_) state["totals"] = Tensor::from(std::vector{return_, static_cast<double>(length_)});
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
  clear_episode();
  actions_.assign(actions.begin(), actions.end());
  // The totals are optional in an episode that has its actions, since a replay recomputes them.
  length_ = std::ssize(actions) / action_size_;
  in_episode_ = length_ > 0 || state.contains("totals");
  if (state.contains("totals")) {
    const std::vector<double> totals = state.at("totals").to_vector<double>();
    return_ = totals[0];
    length_ = static_cast<int64_t>(totals[1]);
  }
  episodes_ = count_in(state, "episode") + (in_episode_ ? 1 : 0);
  const auto bytes =
      state.contains("state") ? state.at("state").to_vector<uint8_t>() : std::vector<uint8_t>();
  if (env_ != nullptr) return restore_env({bytes.begin(), bytes.end()});
  mirrored_state_.assign(bytes.begin(), bytes.end());
  return true;
}

bool EnvRunner::restore_env(const std::string& saved) {
  const bool was_in_episode = std::exchange(in_episode_, false);
  if ((external_ != nullptr || !saved.empty()) && env_->load_state(saved)) {
    in_episode_ = was_in_episode;
    return true;
  }
  // Between episodes, a C++ environment has nothing to restore: the next seed decides everything.
  if (!was_in_episode) return external_ == nullptr || steps_ == 0 || external_->prepare_replay(saved);
  if (std::ssize(actions_) != length_ * action_size_) return false;
  if (!(external_ != nullptr ? external_->prepare_replay(saved) : env_->replays_on_resume())) return false;
  if (replay()) return true;
  in_episode_ = false;
  if (external_ != nullptr)
    external_->load_state(saved);  // Undoes the replay's effect on wrapper statistics.
  return false;
}

bool EnvRunner::replay() {
  const std::vector<float> actions = actions_;
  const std::vector<float> expected = now_;
  const int64_t steps = steps_;
  --episodes_;
  observation();
  for (size_t i = 0; i < actions.size() && in_episode_; i += action_size_)
    step(std::span(actions).subspan(i, action_size_));
  steps_ = steps;
  return in_episode_ && now_ == expected;
}

}  // namespace tachy::rl::detail
