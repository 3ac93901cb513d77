#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/envs/slot.h>

namespace tachy::rl::detail {

using experiment::detail::count_in;
using experiment::detail::integer_tensor;
using experiment::detail::tensor_in;

Slot::Slot(int64_t row_size, int64_t action_size, uint64_t seed, std::string step_name)
    : action_size_(action_size),
      seed_(seed),
      step_name_(std::move(step_name)),
      before_(row_size),
      now_(row_size) {}

void Slot::keep_actions(bool keeps) {
  keeps_actions_ = keeps;
  constexpr size_t kStepsWithoutAllocating = 1000;
  if (keeps_actions_) actions_.reserve(kStepsWithoutAllocating * action_size_);
}

std::string Slot::next_step_name() const { return fmt::format("{} {}", step_name_, steps_ + 1); }

uint64_t Slot::next_episode() {
  actions_.clear();
  env_state_.clear();
  return_ = 0;
  length_ = 0;
  return split_seed(seed_, episodes_++);
}

void Slot::start(bool is_waiting) {
  in_episode_ = true;
  result_.is_waiting = is_waiting;
}

void Slot::begin_step() {
  in_episode_ = false;
  env_state_.clear();
  before_.swap(now_);
}

std::optional<EpisodeTotals> Slot::totals_after(const Outcome& outcome) const {
  if (!outcome.terminated && !outcome.truncated) return std::nullopt;
  return EpisodeTotals{return_ + outcome.reward, static_cast<double>(length_ + 1)};
}

void Slot::record(std::span<const float> action, const StepResult& result) {
  was_idle_ = is_waiting();
  result_ = result;
  ++steps_;
  if (!was_idle_) ++length_;
  if (keeps_actions_) actions_.insert(actions_.end(), action.begin(), action.end());
  return_ += result.outcome.reward;
  in_episode_ = !result.outcome.terminated && !result.outcome.truncated;
}

std::vector<float> Slot::rewind() {
  in_episode_ = false;
  --episodes_;
  return actions_;
}

void Slot::mirror_load(double episode_return, bool in_episode) {
  return_ = episode_return;
  in_episode_ = in_episode;
}

NamedTensors Slot::state(const std::string& saved) const {
  const std::span<const float> actions(actions_.data(), in_episode_ ? actions_.size() : 0);
  NamedTensors state{
      {"seed", integer_tensor(static_cast<int64_t>(seed_))},
      {"steps", integer_tensor(steps_)},
      {"episode", integer_tensor(episodes_ - (in_episode_ ? 1 : 0))},
      {"actions", Tensor::from(actions, Shape(std::ssize(actions) / action_size_, action_size_))},
      {"observation", Tensor::from(in_episode_ ? now_ : std::vector<float>(now_.size()))}};
  if (in_episode_) state["totals"] = Tensor::from(std::vector{return_, static_cast<double>(length_)});
  if (in_episode_ && is_waiting()) state["waiting"] = integer_tensor(1);
  if (!saved.empty()) state["state"] = Tensor::from(std::vector<uint8_t>(saved.begin(), saved.end()));
  return state;
}

void Slot::check_state(const NamedTensors& state) const {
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

void Slot::load_state(const NamedTensors& state) {
  seed_ = tensor_in(state, "seed").item<int64_t>();
  steps_ = count_in(state, "steps");
  now_ = tensor_in(state, "observation").to_vector<float>();
  const std::vector<float> actions = tensor_in(state, "actions").to_vector<float>();
  actions_.assign(actions.begin(), actions.end());
  // The totals are optional in an episode that has its actions, since a replay recomputes them.
  return_ = 0;
  length_ = std::ssize(actions) / action_size_;
  in_episode_ = length_ > 0 || state.contains("totals");
  if (state.contains("totals")) {
    const std::vector<double> totals = state.at("totals").to_vector<double>();
    return_ = totals[0];
    length_ = static_cast<int64_t>(totals[1]);
  }
  result_ = {.is_waiting = state.contains("waiting")};
  episodes_ = count_in(state, "episode") + (in_episode_ ? 1 : 0);
  const auto bytes =
      state.contains("state") ? state.at("state").to_vector<uint8_t>() : std::vector<uint8_t>();
  env_state_.assign(bytes.begin(), bytes.end());
}

}  // namespace tachy::rl::detail
