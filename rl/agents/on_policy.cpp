#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/agents/advantages.h>
#include <tachy/rl/agents/memory.h>
#include <tachy/rl/envs/batch_runner.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/on_policy.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

/// The critic's batch size when it evaluates a rollout: small enough to keep its activations in the cache.
constexpr int64_t kValueBatch = 256;
/// The `terminated` of an autoreset step, which only reset its environment and is not a transition.
constexpr float kAutoreset = 2;

auto with_batch(auto setup, int64_t n_steps) {
  setup.batch_size = std::min(n_steps, INT64_MAX / setup.n_envs) * setup.n_envs;
  return setup;
}

}  // namespace

Rollout::Rollout(const std::vector<Tensor>& tensors) {
  if (tensors.size() != 6) refuse("a Rollout has 6 tensors, not {}", tensors.size());
  auto next = tensors.begin();
  for (Tensor* part : {&obs, &action, &log_prob, &value, &advantage, &returns}) *part = *next++;
}

std::vector<float> detail::generalized_advantages(std::span<const ValuedStep> steps, int64_t n_envs,
                                                  double gamma, double lambda) {
  std::vector<float> advantages(steps.size());
  for (int64_t i = std::ssize(steps) - 1; i >= 0; --i) {
    const auto& [reward, value, next_value, ends] = steps[i];
    const double later = ends || i + n_envs >= std::ssize(steps) ? 0 : advantages[i + n_envs];
    advantages[i] = static_cast<float>(reward + gamma * next_value - value + gamma * lambda * later);
  }
  return advantages;
}

Tensor standardized(const Tensor& advantage) {
  const tachy::detail::Rows rows = tachy::detail::current_shard();
  if (rows.count == rows.total)
    return advantage.numel() < 2 ? advantage : (advantage - mean(advantage)) / (stddev(advantage) + 1e-8);
  const Tensor exact = advantage.to(DType::float64);
  const Tensor moments = mean_over_ranks(stack({mean(exact), mean(square(exact))}));
  const double count = tachy::detail::count_over_ranks(advantage.numel());
  const Tensor deviation = sqrt(relu(moments[1] - square(moments[0])) * (count / (count - 1)));
  return ((exact - moments[0]) / (deviation + 1e-8)).to(advantage.dtype());
}

OnPolicyAgent::Columns::Columns(int64_t obs_size, int64_t action_size)
    : action(obs_size),
      log_prob(action + action_size),
      next_obs(log_prob + 1),
      reward(next_obs + obs_size),
      terminated(reward + 1),
      ends(terminated + 1),
      width(ends + 1) {}

OnPolicyAgent::OnPolicyAgent(EnvSource env, const Setup& setup, const Loop& loop,
                             const std::vector<std::string>& metric_names, uint64_t seed, Device device)
    : Agent(std::move(env), with_batch(setup, loop.n_steps), seed, metric_names, device),
      n_steps_(checked_n_steps(loop)),
      gae_lambda_(loop.gae_lambda),
      // A small last layer starts the policy near uniform, as in Stable-Baselines3.
      actor_(
          new_actor(loop.actor,
                    spec_for(action_space().is_discrete() ? action_space().count() : action_space().size()),
                    setup.init == nn::Init::orthogonal ? 0.01 : 1),
          action_space(), loop.log_std_init, seed, obs_normalizer()),
      critic_(new_network("critic", loop.critic, spec_for(1))),
      shuffles_(Tensor::from(std::vector<int64_t>{
          static_cast<int64_t>(detail::seed_for(detail::Stream::minibatches, seed)), 0})),
      columns_(observation_space().size(), action_space().size()),
      rows_(n_steps_ * n_envs() * columns_.width),
      obs_(zeros({tachy::detail::shard_of(n_envs()).count, observation_space().size()}, DType::float32,
                 device)),
      act_([this] {
        const nn::InMode mode(actor_.body().module(), false);
        const ActionDistribution actions = actor_.distribution(obs_);
        const Tensor action = actions.sample(rng());
        return concatenate({action, unsqueeze(actions.log_prob(action), 1)}, 1);
      }),
      value_([this](const Tensor& obs) {
        const nn::InMode mode(critic_.module(), false);
        return value(obs);
      }),
      normalised_(n_envs() * observation_space().size()),
      sampled_(n_envs() * (action_space().size() + 1)),
      clipped_(n_envs() * action_space().size()) {
  progress_lag_ = n_steps_ * n_envs();
  if (action_space().is_discrete() && loop.log_std_init != 0)
    refuse("log_std_init is for continuous actions, and these are {}", to_string(action_space()));

  if (!action_space().is_discrete()) add_tensor("actor.log_std", Role::weights, actor_.state().at("log_std"));
  add_tensor("shuffles", Role::loop, shuffles_);
  const auto save = [this] {
    return NamedTensors{
        {"rows", Tensor::from(std::span(rows_).first(filled_ * columns_.width), {filled_, columns_.width})}};
  };
  const auto load = [this](const NamedTensors& rollout) {
    const Tensor& rows = rollout.at("rows");
    rows.copy_to(std::span(rows_).first(rows.numel()));
    filled_ = rows.size(0);
  };
  const auto check = [this](const NamedTensors& rollout) {
    const Shape& shape = experiment::detail::tensor_in(rollout, "rows").shape();
    if (shape.rank() != 2 || shape[1] != columns_.width || shape[0] % n_envs() != 0 ||
        shape[0] >= n_steps_ * n_envs())
      refuse("its unfinished rollout of shape {} does not fit this n_steps and n_envs", to_string(shape));
  };
  add_hooks("rollout.", Role::experience, {save, load, check});
}

int64_t OnPolicyAgent::checked_n_steps(const Loop& loop) const {
  const auto rows = static_cast<double>(setup_.batch_size);
  const detail::AgentSizes sizes{observation_space(), action_space(), setup_.net_arch,
                                 std::min(rows, static_cast<double>(loop.batch_size))};
  require_memory(detail::on_policy_bytes(sizes, rows),
                 "networks of these widths (net_arch) and rollouts of this n_steps", device());
  return loop.n_steps;
}

std::vector<Tensor> OnPolicyAgent::parameters() const {
  std::vector<Tensor> all = actor_.parameters();
  for (const Tensor& parameter : critic_.parameters()) all.push_back(parameter);
  return all;
}

Tensor OnPolicyAgent::value(const Tensor& obs) const { return squeeze(critic_(obs), -1); }

void OnPolicyAgent::sample_actions() {
  obs_normalizer_(runner_->observations(), normalised_.data());
  const Shard shard(n_envs());
  const auto own_rows = [&](std::vector<float>& all) {
    const int64_t width = std::ssize(all) / n_envs();
    return std::span(all).subspan(shard.first() * width, shard.count() * width);
  };
  obs_.copy_from(own_rows(normalised_));
  act_().copy_to(own_rows(sampled_));
  tachy::detail::all_gather_rows(sampled_.data(), n_envs(), sampled_.size() / n_envs() * sizeof(float));
}

void OnPolicyAgent::step() {
  const detail::BatchRunner& runner = *runner_;
  const int64_t obs_size = observation_space().size();
  const int64_t action_size = action_space().size();
  sample_actions();
  for (int64_t i = 0; i < n_envs(); ++i) {
    // The previous step's episode has ended or was abandoned.
    if (filled_ > 0 && runner[i].is_at_start()) row(filled_ - n_envs() + i)[columns_.ends] = 1;
    const float* sampled = &sampled_[i * (action_size + 1)];
    if (std::isnan(sampled[action_size])) metrics_.settle();  // reports a NaN loss first, if there was one
    std::copy_n(sampled, action_size + 1,
                std::copy_n(&normalised_[i * obs_size], obs_size, row(filled_ + i)));
    for (int64_t k = 0; k < action_size; ++k)
      clipped_[i * action_size + k] =
          std::clamp(sampled[k], action_space().low()[k], action_space().high()[k]);
  }
  try {
    step_envs(clipped_);
  } catch (...) {  // the step is lost in every environment, so no advantage may span it
    for (int64_t i = 0; filled_ > 0 && i < n_envs(); ++i) row(filled_ - n_envs() + i)[columns_.ends] = 1;
    throw;
  }
  for (int64_t i = 0; i < n_envs(); ++i) {
    float* own = row(filled_++);
    const Outcome& outcome = runner.outcomes()[i];
    const auto reward = static_cast<float>(outcome.reward);
    obs_normalizer_(runner[i].after(), own + columns_.next_obs);
    reward_normalizer_({&reward, 1}, own + columns_.reward);
    own[columns_.terminated] = runner[i].was_autoreset() ? kAutoreset : outcome.terminated ? 1 : 0;
    own[columns_.ends] = 0;
  }
  if (filled_ < n_steps_ * n_envs()) return;
  if (const std::optional<Rollout> rollout = without_autoresets(finish_rollout())) update(*rollout);
}

std::vector<float> OnPolicyAgent::values_at(const std::vector<const float*>& addresses) const {
  const int64_t size = observation_space().size();
  const int64_t count = std::min(kValueBatch, (n_steps_ + 1) * n_envs());
  std::vector<float> batch(count * size);
  std::vector<Tensor> values;
  const tachy::detail::Rows own = tachy::detail::partition_rows((std::ssize(addresses) + count - 1) / count);
  for (int64_t first = own.first * count; std::ssize(values) < own.count; first += count) {
    for (int64_t i = 0; i < std::min(count, std::ssize(addresses) - first); ++i)
      std::copy_n(addresses[first + i], size, &batch[i * size]);
    values.push_back(value_(Tensor::from(batch, {count, size}).to(device())));
  }
  std::vector<float> all(own.total * count);
  if (own.count > 0)
    concatenate(values).copy_to(std::span(all).subspan(own.first * count, own.count * count));
  tachy::detail::all_gather_rows(all.data(), own.total, count * sizeof(float));
  return all;
}

Rollout OnPolicyAgent::finish_rollout() {
  const NoGrad no_history;
  const int64_t count = std::exchange(filled_, 0);
  // A step's next value is that of the following step, except at the end of an episode or of the rollout.
  const auto is_cut = [&](int64_t i) { return row(i)[columns_.ends] != 0 || i + n_envs() >= count; };
  const auto is_terminal = [&](int64_t i) { return row(i)[columns_.terminated] != 0; };
  std::vector<const float*> addresses(count);
  for (int64_t i = 0; i < count; ++i) {
    addresses[i] = row(i);
    if (is_cut(i) && !is_terminal(i)) addresses.push_back(row(i) + columns_.next_obs);
  }
  const std::vector<float> values = values_at(addresses);
  std::vector<detail::ValuedStep> steps(count);
  for (int64_t i = 0, extra = count; i < count; ++i)
    steps[i] = {row(i)[columns_.reward], values[i],
                is_terminal(i) ? 0 : values[is_cut(i) ? extra++ : i + n_envs()], is_cut(i)};

  const Tensor all = Tensor::from(rows_, {count, columns_.width});
  const auto part = [&](int64_t first, int64_t end) { return clone(slice(all, 1, first, end)).to(device()); };
  const Tensor value = Tensor::from(std::span(values).first(count)).to(device());
  const Tensor advantage =
      Tensor::from(detail::generalized_advantages(steps, n_envs(), setup_.gamma, gae_lambda_)).to(device());
  std::vector<Tensor> tensors{part(columns_.obs, columns_.action),
                              part(columns_.action, columns_.log_prob),
                              flatten(part(columns_.log_prob, columns_.next_obs)),
                              value,
                              advantage,
                              advantage + value};
  for (Tensor& tensor : tensors) tensor = detach(tensor);
  return tensors;
}

// Copies of evenly spaced real rows replace the autoreset rows, so the size stays and nothing is recompiled.
std::optional<Rollout> OnPolicyAgent::without_autoresets(const Rollout& rollout) {
  std::vector<int64_t> real;
  for (int64_t i = 0; i < rollout.size(); ++i) {
    if (row(i)[columns_.terminated] != kAutoreset) real.push_back(i);
  }
  const int64_t count = std::ssize(real);
  if (count == 0) return std::nullopt;
  if (count == rollout.size()) return rollout;
  const int64_t resets = rollout.size() - count;
  for (int64_t i = 0; i < resets; ++i) real.push_back(real[(2 * i + 1) * count / (2 * resets)]);
  const Tensor index = Tensor::from(real).to(device());
  std::vector<Tensor> parts = rollout;
  for (Tensor& part : parts) part = detach(take(part, index));
  return parts;
}

std::vector<Rollout> OnPolicyAgent::minibatches(const Rollout& rollout, int64_t size) {
  if (size < 1) refuse("minibatches: the size must be at least 1, not {}", size);
  std::vector<int64_t> stream = shuffles_.to_vector<int64_t>();
  RandomStream random(split_seed(stream[0], stream[1]++));
  shuffles_.copy_from(stream);
  std::vector<int64_t> order(rollout.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = rollout.size() - 1; i > 0; --i) std::swap(order[i], order[random.integer(i + 1)]);

  const Tensor index = Tensor::from(order).to(device());
  std::vector<int64_t> sizes(rollout.size() / size, size);
  const int64_t rest = rollout.size() % size;
  if (rest == 1 && !sizes.empty()) ++sizes.back();
  if (rest > 1 || sizes.empty()) sizes.push_back(rest);
  std::vector<std::vector<Tensor>> batches(sizes.size());
  for (const Tensor& whole : std::vector<Tensor>(rollout)) {
    const std::vector<Tensor> pieces = split(detach(take(whole, index)), sizes, 0);
    for (size_t i = 0; i < pieces.size(); ++i) batches[i].push_back(detach(pieces[i]));
  }
  return {batches.begin(), batches.end()};
}

}  // namespace tachy::rl
