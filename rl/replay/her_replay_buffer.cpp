#include <algorithm>
#include <cmath>

#include <tachy/core/autodiff.h>
#include <tachy/core/custom_op.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/her_replay_buffer.h>
#include <tachy/rl/replay/episode_index.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

/// check_reward() sees the first so many transitions, and then one in so many.
constexpr int64_t kRewardCheckPeriod = 101;

/// The leaves of that entry of an observation, which follow each other.
std::vector<Space::Leaf> goal_leaves(const Space& observations, const std::string& key) {
  std::vector<Space::Leaf> leaves = observations.parts();
  std::erase_if(
      leaves, [&](const Space::Leaf& leaf) { return leaf.name != key && !leaf.name.starts_with(key + "."); });
  if (leaves.empty()) {
    refuse(
        "replay=her needs observations that are a Dict with achieved_goal and desired_goal, and {} has no {}",
        to_string(observations), key);
  }
  return leaves;
}

}  // namespace

HerReplayBuffer::HerReplayBuffer(const ReplaySpec& spec, const HerOptions& options)
    : ReplayBuffer(spec),
      env_(spec.env),
      strategy_(static_cast<Strategy>(tachy::detail::index_of_name(
          "goal_selection_strategy", options.goal_selection_strategy, {"future", "final", "episode"}))),
      relabelled_share_(1 - 1 / (static_cast<double>(experiment::checked(options).n_sampled_goal) + 1)),
      episodes_(std::make_unique<detail::EpisodeIndex>(spec.capacity, spec.n_envs)) {
  if (spec.n_steps > 1) {
    refuse("replay=her needs n_steps=1, not {}: a sum of rewards cannot be computed again for another goal",
           spec.n_steps);
  }
  const std::vector<Space::Leaf> achieved = goal_leaves(spec.observations, "achieved_goal");
  const std::vector<Space::Leaf> desired = goal_leaves(spec.observations, "desired_goal");
  const auto are_alike = [](const Space::Leaf& a, const Space::Leaf& b) {
    return a.name.substr(std::string_view("achieved_goal").size()) ==
               b.name.substr(std::string_view("desired_goal").size()) &&
           a.space.kind() == b.space.kind() && a.space.shape() == b.space.shape() &&
           a.space.counts() == b.space.counts();
  };
  if (!std::ranges::equal(achieved, desired, are_alike)) {
    refuse(
        "replay=her needs an achieved_goal and a desired_goal of the same kind and shape, unlike those of {}",
        to_string(spec.observations));
  }
  achieved_ = achieved.front().offset;
  desired_ = desired.front().offset;
  goal_size_ = achieved.back().offset + achieved.back().space.size() - achieved_;
  if (env_ == nullptr || !env_->compute_reward({}, {}, {}))
    refuse("replay=her needs the environment's compute_reward(), and it has none");
}

HerReplayBuffer::~HerReplayBuffer() = default;

void HerReplayBuffer::add(const Transition& transition) {
  episodes_->check_env(transition.env);
  ReplayBuffer::add(transition);
  episodes_->add(transition.env);
  if (transition.terminated != 0) episodes_->end_episode(transition.env);
  if (!has_warned_ && (added() < kRewardCheckPeriod || added() % kRewardCheckPeriod == 0))
    check_reward(transition);
}

void HerReplayBuffer::end_episode(int64_t env) { episodes_->end_episode(env); }

void HerReplayBuffer::check_reward(const Transition& transition) {
  float reward = 0;
  env_->compute_reward(transition.next_obs.subspan(achieved_, goal_size_),
                       transition.obs.subspan(desired_, goal_size_), std::span(&reward, 1));
  has_warned_ = std::abs(reward - transition.reward) > 1e-3 * (1 + std::abs(reward));
  if (!has_warned_) return;
  tachy::detail::warn_once(
      fmt::format("a step's reward is {}, and compute_reward() gives {} for its goals, so the rewards in "
                  "hindsight are not those of the task; does a wrapper change the rewards or the goals?",
                  transition.reward, reward));
}

std::vector<Tensor> HerReplayBuffer::draw_rows(int64_t count, const Rng& rng) const {
  const auto draw = [this](std::span<const HostArray> in, std::span<HostArray> out) {
    const std::span<const double> uniform = in[0].values<double>();
    const std::span<int64_t> rows = out[0].values<int64_t>();
    const std::span<int64_t> sources = out[1].values<int64_t>();
    const auto one_of = [](int64_t size, double fraction) {
      return static_cast<int64_t>(fraction * static_cast<double>(size));
    };
    const int64_t filled = std::min(added(), capacity());
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i] = one_of(filled, uniform[2 * i]);
      std::span<const int64_t> steps = episodes_->episode_of(rows[i]);
      if (strategy_ == Strategy::final) steps = steps.last(1);
      if (strategy_ == Strategy::future)
        steps = {std::ranges::lower_bound(steps, episodes_->number_in(rows[i])), steps.end()};
      sources[i] = steps[one_of(std::ssize(steps), uniform[2 * i + 1])] % capacity();
    }
  };
  const TensorSpec index{Shape(count), DType::int64};
  return host_kernel("draw_with_goals", {rng.uniform({count, 2}, DType::float64)}, {index, index}, draw);
}

void HerReplayBuffer::judge(Transitions& batch, const Tensor& goals, const Tensor& is_relabelled) const {
  const auto ask_env = [this](std::span<const HostArray> in, std::span<HostArray> out) {
    const std::span<const float> flags = in[0].values<float>();
    const size_t count = flags.size() - std::ranges::count(flags, 0.0F);
    const size_t floats = count * goal_size_;
    scratch_.resize(flags.size() * (2 * goal_size_ + 1));
    const std::span achieved = std::span(scratch_).first(floats);
    const std::span desired = std::span(scratch_).subspan(floats, floats);
    const std::span answers = std::span(scratch_).subspan(2 * floats, count);
    for (const auto& [all, packed] :
         {std::pair(in[1].values<float>(), achieved), std::pair(in[2].values<float>(), desired)}) {
      float* next = packed.data();
      for (size_t i = 0; i < flags.size(); ++i) {
        if (flags[i] != 0) next = std::copy_n(&all[i * goal_size_], goal_size_, next);
      }
    }
    for (const bool is_reward : {true, false}) {
      const std::span<const float> stored = in[is_reward ? 3 : 4].values<float>();
      const std::span<float> result = out[is_reward ? 0 : 1].values<float>();
      const bool is_answered =
          count > 0 && (is_reward ? env_->compute_reward(achieved, desired, answers)
                                  : env_->compute_terminated(achieved, desired, answers));
      if (is_answered && !std::ranges::all_of(answers, [](float value) { return std::isfinite(value); }))
        refuse("the environment's compute_{}() gave NaN or infinity", is_reward ? "reward" : "terminated");
      for (size_t i = 0, next = 0; i < flags.size(); ++i)
        result[i] = is_answered && flags[i] != 0 ? answers[next++] : stored[i];
    }
  };
  const Tensor reached = slice(batch.next_obs, 1, achieved_, achieved_ + goal_size_);
  const std::vector<Tensor> judged =
      host_kernel("compute_reward",
                  {is_relabelled.to(DType::float32), reached.to(DType::float32), goals.to(DType::float32),
                   batch.reward, batch.terminated},
                  {{batch.reward.shape()}, {batch.reward.shape()}}, ask_env);
  batch.reward = detach(judged[0]);
  batch.terminated = detach(judged[1]);
}

Transitions HerReplayBuffer::sample(int64_t batch_size, const Rng& rng) const {
  if (added() == 0) refuse("HerReplayBuffer::sample: the buffer is empty");
  const std::vector<Tensor> drawn = draw_rows(batch_size, rng);
  const Tensor is_relabelled = rng.bernoulli({batch_size}, relabelled_share_);
  const Tensor goals = slice(at(drawn[1]).next_obs, 1, achieved_, achieved_ + goal_size_);
  Transitions batch = at(drawn[0]);
  judge(batch, goals, is_relabelled);
  for (Tensor* obs : {&batch.obs, &batch.next_obs}) {
    std::vector<Tensor> parts = split(*obs, {desired_, goal_size_, obs->size(1) - desired_ - goal_size_}, 1);
    parts[1] = where(unsqueeze(is_relabelled, 1), goals, parts[1]);
    *obs = detach(concatenate(parts, 1));
  }
  return batch;
}

NamedTensors HerReplayBuffer::state() const {
  NamedTensors state = ReplayBuffer::state();
  state.merge(with_prefix("episodes.", episodes_->state()));
  return state;
}

void HerReplayBuffer::check_state(const NamedTensors& state) const {
  ReplayBuffer::check_state(state);
  episodes_->check_state(under_prefix("episodes.", state), experiment::detail::count_in(state, "added"));
}

void HerReplayBuffer::load_state(const NamedTensors& state) {
  HerReplayBuffer::check_state(state);
  ReplayBuffer::load_state(state);
  episodes_->load_state(under_prefix("episodes.", state), added());
}

}  // namespace tachy::rl
