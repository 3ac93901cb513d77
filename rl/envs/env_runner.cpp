#include <algorithm>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/envs/env_runner.h>
#include <tachy/rl/envs/native/native_env.h>
#include <tachy/rl/envs/single_env.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/envs/streams.h>

namespace tachy::rl::detail {

using tachy::detail::fail;
using tachy::detail::refuse;

namespace {

[[noreturn]] void refuse_without_masks() {
  refuse("action_masks is set, but the environment has no action_masks() and no info[\"action_mask\"]");
}

void require_in_space(const Slot& slot, std::span<const float> value, const Space& space,
                      std::string_view source) {
  if (space.kind() == Space::Kind::box && first_non_finite(value) < 0) return;  // the usual case, quickly
  if (const std::string fault = fault_in(value, space); !fault.empty())
    fail("{}: {} {}", slot.next_step_name(), source, fault);
}

bool allows_replay(const VectorEnv& env) {
  const Env* single = SingleEnv::inside(env);
  return single != nullptr && single->replays_on_resume();
}

}  // namespace

ExternalEnv* as_external(VectorEnv& env) {
  Env* single = SingleEnv::inside(env);
  return single != nullptr ? dynamic_cast<ExternalEnv*>(single) : dynamic_cast<ExternalEnv*>(&env);
}

void require_same_spaces(const VectorEnv& batch, const VectorEnv& first, int64_t index) {
  if (batch.observation_space() != first.observation_space() || batch.action_space() != first.action_space())
    refuse("environment {} of the batch has other spaces than the first", index);
}

EnvRunner::EnvRunner(VectorEnv& env, std::span<Slot> slots)
    : env_(&env),
      external_(as_external(env)),
      slots_(slots),
      observation_space_(env.observation_space()),
      action_space_(env.action_space()),
      observation_size_(observation_space_.size()),
      action_size_(action_space_.size()),
      observations_(slots.size() * observation_size_),
      rewards_(slots.size()),
      terminated_(slots.size()),
      truncated_(slots.size()),
      waiting_(slots.size()),
      which_(slots.size()),
      seeds_(slots.size()),
      results_(slots.size()) {
  for (Slot& slot : slots) slot.keep_actions(allows_replay(env));
  if (slots.front().row().size() > observation_size_) require_masks(env);
}

std::vector<Slot> EnvRunner::make_slots(const VectorEnv& prototype, int64_t count, uint64_t seed,
                                        const std::string& step_name, bool uses_masks) {
  const Space actions = prototype.action_space();
  const int64_t row_size = prototype.observation_space().size() + (uses_masks ? actions.mask_size() : 0);
  std::vector<Slot> slots;
  slots.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    slots.emplace_back(row_size, actions.size(), seed_of_environment(seed, i),
                       count == 1 ? step_name : fmt::format("environment {}, its {}", i, step_name));
    slots.back().keep_actions(allows_replay(prototype));
  }
  return slots;
}

void EnvRunner::require_masks(VectorEnv& env) {
  ExternalEnv* external = as_external(env);
  if (external != nullptr ? !external->use_masks()
                          : dynamic_cast<NativeEnv*>(SingleEnv::inside(env)) != nullptr)
    refuse_without_masks();
}

void EnvRunner::abandon_episodes() {
  for (Slot& slot : slots_) slot.abandon_episode();
}

// A reset may also begin the episode of an environment that has been waiting.
void EnvRunner::start_episodes() {
  if (std::ranges::all_of(slots_, &Slot::in_episode)) return;
  const int64_t count = std::ssize(slots_);
  for (int64_t i = 0; i < count; ++i) {
    Slot& slot = slots_[i];
    which_[i] = slot.in_episode() ? 0 : 1;
    waiting_[i] = slot.in_episode() && slot.is_waiting() ? 1 : 0;
    seeds_[i] = slot.in_episode() ? 0 : slot.next_episode();
  }
  try {
    env_->reset(which_, seeds_, arrays());
    for (int64_t i = 0; i < count; ++i) {
      Slot& slot = slots_[i];
      if (which_[i] == 0 && !slot.is_waiting()) continue;
      read_row(i, {}, "the environment's observation at reset");
      slot.start(waiting_[i] != 0);
    }
  } catch (...) {
    abandon_episodes();
    throw;
  }
}

void EnvRunner::step(std::span<const float> actions) {
  const int64_t count = std::ssize(slots_);
  const auto action = [&](int64_t i) { return actions.subspan(i * action_size_, action_size_); };
  for (int64_t i = 0; i < count; ++i) check_action(slots_[i], action(i));
  for (int64_t i = 0; i < count; ++i) {
    slots_[i].begin_step();
    rewards_[i] = 0;
    terminated_[i] = truncated_[i] = 0;
    waiting_[i] = slots_[i].is_waiting() ? 1 : 0;
  }
  env_->step(actions, arrays());
  for (int64_t i = 0; i < count; ++i) results_[i] = read_step(i);
  for (int64_t i = 0; i < count; ++i) slots_[i].record(action(i), results_[i]);
}

void EnvRunner::check_action(const Slot& slot, std::span<const float> action) const {
  require_in_space(slot, action, action_space_, "the policy's action");
  const std::span<const float> mask = slot.after().subspan(observation_size_);
  if (const int64_t i = mask.empty() ? -1 : first_masked(action, mask, action_space_); i >= 0)
    fail("{}: the algorithm chose the masked action {} in dimension {}", slot.next_step_name(), action[i], i);
}

StepResult EnvRunner::read_step(int64_t env) {
  const Slot& slot = slots_[env];
  StepResult result{.is_waiting = waiting_[env] != 0};
  if (result.is_waiting && !slot.is_waiting())
    refuse("{}: step() set `waiting`, which only reset() may; end the episode first", slot.next_step_name());
  if (!slot.is_waiting()) result.outcome = {rewards_[env], terminated_[env] != 0, truncated_[env] != 0};
  read_row(env, result.outcome, "the environment's observation");
  if (const double reward = result.outcome.reward; !std::isfinite(static_cast<float>(reward)))
    fail("{}: the environment's reward is {}", slot.next_step_name(),
         std::isnan(reward) ? "NaN" : "infinite");
  if (slot.is_waiting()) return result;
  result.finished =
      external_ != nullptr ? external_->finished_episode(env) : slot.totals_after(result.outcome);
  if (result.outcome.terminated || result.outcome.truncated) result.success = success(env);
  return result;
}

std::optional<bool> EnvRunner::success(int64_t env) const {
  float value = 0;
  if (!env_->info(env, "is_success", std::span(&value, 1)) || std::isnan(value)) return std::nullopt;
  return value != 0;
}

// Networks also get the row of an environment that is waiting, so that has zeros and allows every action.
void EnvRunner::read_row(int64_t env, const Outcome& outcome, std::string_view source) {
  Slot& slot = slots_[env];
  const std::span<float> observation = slot.row().first(observation_size_);
  const std::span<float> mask = slot.row().subspan(observation_size_);
  if (waiting_[env] != 0) {
    std::ranges::fill(observation, 0.0F);
    std::ranges::fill(mask, 1.0F);
    return;
  }
  std::copy_n(observations_.data() + env * observation_size_, observation_size_, observation.begin());
  require_in_space(slot, observation, observation_space_, source);
  if (!mask.empty()) read_mask(env, outcome, mask);
}

// No action follows an episode's end, so its mask may be absent or allow nothing. Networks then get one that
// allows all.
void EnvRunner::read_mask(int64_t env, const Outcome& outcome, std::span<float> mask) const {
  const bool has_mask = !outcome.terminated && env_->action_masks(env, mask);
  for (float& entry : mask) entry = entry != 0 ? 1 : 0;
  const int64_t blocked = has_mask ? first_without_choice(mask, action_space_) : 0;
  if (blocked < 0) return;
  if (outcome.terminated || outcome.truncated) {
    std::ranges::fill(mask, 1.0F);
    return;
  }
  if (!has_mask) refuse_without_masks();
  refuse("{}: the action mask allows no choice in dimension {}; end the episode instead",
         slots_[env].next_step_name(), blocked);
}

std::string EnvRunner::save_state(int64_t env) const {
  return slots_[env].episodes() > 0 || external_ != nullptr ? env_->save_state(env) : std::string();
}

bool EnvRunner::load_states() {
  const auto has_state = [](const Slot& slot) { return !slot.env_state().empty(); };
  if (external_ == nullptr && std::ranges::none_of(slots_, has_state)) return false;
  for (int64_t i = 0; i < std::ssize(slots_); ++i) {
    if (!env_->load_state(i, slots_[i].env_state())) return false;
  }
  return true;
}

bool EnvRunner::restore() {
  const Slot& first = slots_.front();
  const std::string saved = first.env_state();
  bool is_exact = false;
  try {
    if (load_states()) return true;
    // Between episodes, a C++ environment has nothing to restore: the next seed decides everything.
    if (std::ranges::none_of(slots_, &Slot::in_episode))
      return external_ == nullptr || first.steps() == 0 || external_->prepare_replay(saved);
    if (slots_.size() == 1 && first.has_all_actions() &&
        (external_ != nullptr ? external_->prepare_replay(saved) : allows_replay(*env_))) {
      is_exact = replay();
      // This undoes a failed replay's effect on wrapper statistics.
      if (!is_exact && external_ != nullptr) env_->load_state(0, saved);
    }
  } catch (...) {
    abandon_episodes();
    throw;
  }
  if (!is_exact) abandon_episodes();
  return is_exact;
}

bool EnvRunner::replay() {
  Slot& slot = slots_.front();
  const std::vector<float> expected(slot.after().begin(), slot.after().end());
  const int64_t steps = slot.steps();
  const std::vector<float> actions = slot.rewind();
  start_episodes();
  for (size_t i = 0; i < actions.size() && slot.in_episode(); i += action_size_)
    step(std::span(actions).subspan(i, action_size_));
  slot.set_steps(steps);
  return slot.in_episode() && std::ranges::equal(slot.after(), expected);
}

}  // namespace tachy::rl::detail
