#include <cmath>
#include <numbers>
#include <utility>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/agent.h>
#include <tachy/rl/envs/batch_runner.h>
#include <tachy/rl/envs/streams.h>

namespace tachy::rl {

using detail::seed_for;
using detail::Stream;
using tachy::detail::refuse;

namespace {

constexpr size_t kEpisodeMetrics = 2;
constexpr int64_t kUsualBudget = 100'000;

std::vector<std::string> with_episode_metrics(std::vector<std::string> names) {
  names.insert(names.begin(), {"episode_return", "episode_length"});
  return names;
}

std::vector<Env*> addresses_of(const std::vector<std::unique_ptr<Env>>& envs) {
  std::vector<Env*> addresses;
  addresses.reserve(envs.size());
  for (const auto& env : envs) addresses.push_back(env.get());
  return addresses;
}

}  // namespace

Agent::Agent(EnvSource env, const Setup& setup, uint64_t seed, const std::vector<std::string>& metric_names,
             Device device)
    : Trainer(with_episode_metrics(metric_names)),
      setup_(setup),
      envs_(std::move(env).take(std::max<int64_t>(tachy::detail::share_of(setup.n_envs).count, 1))),
      observation_space_(envs_.front()->observation_space()),
      action_space_(envs_.front()->action_space()),
      runner_(std::make_unique<detail::BatchRunner>(addresses_of(envs_), setup.n_envs,
                                                    seed_for(Stream::training_episodes, seed), "step")),
      rng_(seed_for(Stream::networks, seed), device),
      obs_normalizer_(setup.normalize_obs ? Normalizer(observation_space_.size()) : Normalizer()),
      reward_normalizer_(setup.normalize_reward ? Normalizer(1, false) : Normalizer()),
      returns_(setup.n_envs),
      progress_(zeros({})),
      warns_at_end_(setup.learning_rate_schedule != "constant"),
      has_own_span_(setup.schedule_steps > 0),
      figure_count_(metric_names.size()) {
  if (setup_.schedule_steps == 0) setup_.schedule_steps = kUsualBudget;
  checked_schedule(setup.learning_rate_schedule);
  if (setup.normalize_obs && observation_space_.is_discrete())
    refuse("normalize_obs needs observations in a box, not {}", to_string(observation_space_));
  tachy::detail::require_same_on_ranks(
      "an agent", fmt::format("seed {}\nn_envs {}\nbatch size {}\n{}\n{}", seed, setup.n_envs,
                              setup.batch_size, to_string(observation_space_), to_string(action_space_)));
  if (setup.n_envs < rank_count()) {
    tachy::detail::warn_once(
        fmt::format("n_envs is {} in all, so only {} of the {} ranks step an environment", setup.n_envs,
                    setup.n_envs, rank_count()));
  }
}

Agent::~Agent() = default;

int64_t Agent::steps() const {
  forbid_in_compile("steps() would be frozen; use progress(), or keep a count in a tensor");
  return runner_->steps();
}

double Agent::input_seconds() const { return runner_->seconds(); }

void Agent::gather_state() { runner_->gather_state(); }

std::vector<int64_t> Agent::episode_restarts() const { return runner_->restarts(); }

std::map<std::string, double> Agent::latest_metrics() const {
  std::map<std::string, double> latest = metrics_.latest();
  const std::span<const detail::EpisodeTotals> recent = runner_->recent_episodes();
  if (recent.empty()) return latest;
  detail::EpisodeTotals sum;
  for (const auto& [reward, length] : recent) sum = {sum.reward + reward, sum.length + length};
  latest.emplace("ep_rew_mean", sum.reward / static_cast<double>(recent.size()));
  latest.emplace("ep_len_mean", sum.length / static_cast<double>(recent.size()));
  return latest;
}

int64_t Agent::own_envs() const { return tachy::detail::share_of(n_envs()).count; }

Env& Agent::env(int64_t index) const {
  if (index < 0 || index >= std::ssize(envs_))
    refuse("env({}): this rank has {} environments", index, own_envs());
  return *envs_[index];
}

std::span<const Outcome> Agent::outcomes() const { return runner_->outcomes(); }

std::span<const float> Agent::observation() { return runner_->observations(); }

TensorFile Agent::model() const {
  TensorFile file = policy().model();
  file.tensors.merge(with_prefix("reward_normalizer.", reward_normalizer_.state()));
  file.metadata.insert(labels_.begin(), labels_.end());
  if (const auto* hosted = dynamic_cast<const detail::HostedEnv*>(envs_.front().get()))
    file.metadata.merge(hosted->labels());
  for (const auto& env : envs_) {
    const auto* hosted = dynamic_cast<const detail::HostedEnv*>(env.get());
    const std::string name = hosted != nullptr ? hosted->changed_name() : "";
    if (!name.empty()) file.metadata["env"] = name;
  }
  return file;
}

void Agent::play(std::span<const float> action) {
  runner_->step(action);
  for (int64_t i = 0; i < n_envs(); ++i) {
    const std::optional<detail::EpisodeTotals>& episode = (*runner_)[i].finished();
    if (!episode) continue;
    metrics_.add("episode_return", episode->reward);
    metrics_.add("episode_length", episode->length);
  }
  update_normalizers();
  note_progress();
}

// A step that only resets its environment has no reward, and its action answers to no observation.
void Agent::update_normalizers() {
  const detail::BatchRunner& players = *runner_;
  if (obs_normalizer_.is_on()) {
    counted_.clear();
    for (int64_t i = 0; i < n_envs(); ++i) {
      const std::span<const float> row = players[i].before();
      if (!players[i].was_idle()) counted_.insert(counted_.end(), row.begin(), row.end());
    }
    obs_normalizer_.update(counted_);
  }
  if (reward_normalizer_.is_on()) {
    counted_.clear();
    for (int64_t i = 0; i < n_envs(); ++i) {
      if (players[i].was_idle()) continue;
      const double earlier = players[i].episode_length() > 1 ? setup_.gamma * returns_[i] : 0;
      returns_[i] = static_cast<float>(earlier + players.outcomes()[i].reward);
      counted_.push_back(returns_[i]);
    }
    reward_normalizer_.update(counted_);
  }
}

void Agent::set_budget(int64_t total) {
  if (total < 1) refuse("set_budget: the steps must be at least 1, not {}", total);
  if (!has_own_span_) setup_.schedule_steps = total;
  note_progress();
}

void Agent::note_progress() {
  const int64_t passed = steps() - progress_lag_;
  const auto share = static_cast<float>(
      std::clamp(static_cast<double>(passed) / static_cast<double>(setup_.schedule_steps), 0.0, 1.0));
  progress_.copy_from(std::span(&share, 1));
  if (passed >= setup_.schedule_steps + n_envs() && std::exchange(warns_at_end_, false)) {
    tachy::detail::warn_once(fmt::format(
        "the learning rate has been 0 since step {}, so nothing more is learned; raise schedule_steps",
        setup_.schedule_steps));
  }
}

NetworkSpec Agent::spec_for(int64_t outputs, int64_t actions) const {
  const Space& obs = observation_space_;
  return {obs.is_discrete() ? Shape(obs.count()) : Shape(obs.shape()), actions, outputs, obs.is_discrete()};
}

Network Agent::new_network(const NetworkMaker& own, const NetworkSpec& spec, double output_gain) const {
  Network network = make_network(
      own ? own : mlp_maker(setup_.net_arch, setup_.activation, setup_.init, output_gain), spec, rng_);
  network.module().synchronize_batch_norm();
  copy_from_first_rank(network.state());
  return network;
}

Network Agent::new_target(const NetworkMaker& own, const Network& source) const {
  Network target = new_network(own, source.spec());
  if (target.parameters().empty() || &target.module() == &source.module())
    refuse("a network's maker must give a new module with parameters on each call");
  target.polyak_update(source, 1);
  target.module().eval();
  return target;
}

const std::string& Agent::checked_schedule(const std::string& name) {
  tachy::detail::index_of_name("schedule", name, {"constant", "linear", "cosine"});
  return name;
}

Tensor Agent::scheduled(double first, const std::string& schedule) const {
  if (checked_schedule(schedule) == "constant") return full({}, first);
  return first * (schedule == "linear" ? 1 - progress_ : 0.5 + 0.5 * cos(std::numbers::pi * progress_));
}

void Agent::optimizer_step(nn::Optimizer& optimizer, const Tensor& loss, double rate, double max_norm) const {
  const auto is_its_state = [&](const auto& entry) {
    return tachy::detail::impl_of(entry.second).storage ==
           tachy::detail::impl_of(optimizer.state().begin()->second).storage;
  };
  if (!std::ranges::any_of(learned(), is_its_state))
    refuse("descend: learned() lacks this optimiser's state(), without which a resumed run would differ");
  const std::string& schedule = setup_.learning_rate_schedule;
  optimizer.set_learning_rate(schedule == "constant" ? full({}, rate, DType::float64)
                                                     : scheduled(rate, schedule));
  const std::vector<Tensor> gradients = mean_over_ranks(grad(loss, optimizer.parameters()));
  optimizer.step(max_norm > 0 ? nn::clip_by_norm(gradients, max_norm) : gradients);
}

Tensor Agent::in_eval_mode(const std::function<Tensor()>& act) const {
  std::optional<nn::InMode> mode;
  if (const auto* own = dynamic_cast<const NetworkPolicy*>(&policy()))
    mode.emplace(own->body().module(), false);
  return act();
}

void Agent::count_update(const Tensor& figures, size_t first) {
  if (first + figures.numel() > figure_count_)
    refuse("an update gave {} figures for {} names", figures.numel(),
           figure_count_ - std::min(first, figure_count_));
  ++updates_;
  // Small enough that std::function allocates nothing.
  struct {
    uint64_t step : 52, first : 12;
  } const tag{static_cast<uint64_t>(steps()), kEpisodeMetrics + first};
  metrics_.when_ready(figures, [this, tag](std::span<const float> values) {
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& name = metrics_.names()[tag.first + i];
      if (!std::isfinite(values[i])) {
        tachy::detail::fail(
            "step {}: {} is {}; try a lower learning rate, or smaller rewards and observations",
            uint64_t{tag.step}, name, std::isnan(values[i]) ? "NaN" : "infinite");
      }
      metrics_.add(name, values[i]);
    }
  });
}

NamedTensors Agent::with_common_state(NamedTensors state) const {
  state.insert({{"rng", rng_.state()},
                {"updates", experiment::detail::integer_tensor(updates_)},
                {"metrics", metrics_.state()}});
  state.merge(with_prefix("obs_normalizer.", obs_normalizer_.state()));
  state.merge(with_prefix("reward_normalizer.", reward_normalizer_.state()));
  if (reward_normalizer_.is_on()) state["returns"] = Tensor::from(returns_);
  state.merge(runner_->state());
  return state;
}

void Agent::load_parts(const NamedTensors& state, const NamedTensors& own, const std::string& rest,
                       const std::function<void(const NamedTensors&)>& load_rest) {
  metrics_.discard();
  NamedTensors targets = with_common_state(own);
  NamedTensors given = state;
  for (NamedTensors* tensors : {&targets, &given})
    std::erase_if(*tensors, [&](const auto& entry) {
      return entry.first.starts_with(rest) || detail::BatchRunner::owns(entry.first);
    });
  if (given.contains("metrics") && given["metrics"].shape() != targets["metrics"].shape())
    refuse("it was saved with {} metrics, and there are now {}; give the callback that it had",
           given["metrics"].numel() / 2, metrics_.names().size());
  // All is checked before the rest, which checks itself, is written.
  check_assignable(targets, given);
  runner_->check_state(state);
  const int64_t updates = experiment::detail::count_in(state, "updates");
  load_rest(under_prefix(rest, state));
  assign_all(targets, given);
  updates_ = updates;
  metrics_.load_state(targets.at("metrics"));
  obs_normalizer_.load_state(under_prefix("obs_normalizer.", state));
  reward_normalizer_.load_state(under_prefix("reward_normalizer.", state));
  if (reward_normalizer_.is_on()) targets.at("returns").copy_to(returns_);
  runner_->load_state(state);
  note_progress();
}

}  // namespace tachy::rl
