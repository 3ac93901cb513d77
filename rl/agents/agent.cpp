#include <cmath>
#include <numbers>
#include <set>
#include <utility>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/rl/agent.h>
#include <tachy/rl/envs/batch_runner.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/policies/action_bounds.h>

namespace tachy::rl {

using detail::seed_for;
using detail::Stream;
using tachy::detail::refuse;

namespace {

constexpr size_t kEpisodeMetrics = 2;
constexpr int64_t kDefaultBudget = 100'000;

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
      envs_(std::move(env).take(std::max<int64_t>(tachy::detail::partition_rows(setup.n_envs).count, 1))),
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
      has_schedule_steps_(setup.schedule_steps > 0),
      metric_count_(metric_names.size()) {
  if (setup_.schedule_steps == 0) setup_.schedule_steps = kDefaultBudget;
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
  register_state();
}

void Agent::register_state() {
  add_tensor("rng", Role::loop, rng_.state());
  add_counter("updates", updates_);
  add_hooks("action_", Role::statistics,
            {[this] { return under_prefix("action_", detail::action_bounds(action_space_)); },
             [](const NamedTensors&) {},
             [this](const NamedTensors& bounds) {
               detail::check_action_bounds(with_prefix("action_", bounds), action_space_);
             }});
  for (const auto& [prefix, normalizer] :
       {std::pair("obs_normalizer.", obs_normalizer_), std::pair("reward_normalizer.", reward_normalizer_)}) {
    add_hooks(prefix, Role::statistics,
              {std::bind_front(&Normalizer::state, normalizer),
               std::bind_front(&Normalizer::load_state, normalizer)});
  }
  if (reward_normalizer_.is_on()) {
    add_value(
        "returns", Role::loop, [this] { return Tensor::from(returns_); },
        [this](const Tensor& returns) { returns.copy_to(returns_); });
  }
  add_hooks("envs.", Role::loop,
            {[this] { return under_prefix("envs.", runner_->state()); },
             [this](const NamedTensors& envs) {
               runner_->load_state(with_prefix("envs.", envs));
               update_progress();
             },
             [this](const NamedTensors& envs) { runner_->check_state(with_prefix("envs.", envs)); }});
}

Agent::~Agent() = default;

int64_t Agent::steps() const {
  forbid_in_compile("steps() would be frozen; use progress(), or keep a count in a tensor");
  return runner_->steps();
}

int64_t Agent::updates() const {
  forbid_in_compile(
      "updates() would be frozen; use every() in an off-policy agent, or keep a count in a tensor");
  return updates_;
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

int64_t Agent::own_envs() const { return tachy::detail::partition_rows(n_envs()).count; }

Env& Agent::env(int64_t index) const {
  if (index < 0 || index >= std::ssize(envs_))
    refuse("env({}): this rank has {} environments", index, own_envs());
  return *envs_[index];
}

std::span<const Outcome> Agent::outcomes() const { return runner_->outcomes(); }

TensorFile Agent::model() const {
  TensorFile file = Trainer::model();
  file.tensors.merge(policy().model().tensors);  // a policy may hold more than new_actor() has registered
  return file;
}

experiment::Metadata Agent::model_metadata() const {
  experiment::Metadata metadata = policy().model().metadata;
  metadata.insert(labels_.begin(), labels_.end());
  if (const auto* external = dynamic_cast<const detail::ExternalEnv*>(envs_.front().get()))
    metadata.merge(external->labels());
  for (const auto& env : envs_) {
    const auto* external = dynamic_cast<const detail::ExternalEnv*>(env.get());
    const std::string name = external != nullptr ? external->changed_name() : "";
    if (!name.empty()) metadata["env"] = name;
  }
  return metadata;
}

void Agent::step_envs(std::span<const float> action) {
  runner_->step(action);
  for (int64_t i = 0; i < n_envs(); ++i) {
    const std::optional<detail::EpisodeTotals>& episode = (*runner_)[i].finished();
    if (!episode) continue;
    metrics_.add("episode_return", episode->reward);
    metrics_.add("episode_length", episode->length);
  }
  update_normalizers();
  update_progress();
}

// An autoreset step only resets its environment, so neither its observation nor its reward is counted.
void Agent::update_normalizers() {
  const detail::BatchRunner& runner = *runner_;
  if (obs_normalizer_.is_on()) {
    normalizer_rows_.clear();
    for (int64_t i = 0; i < n_envs(); ++i) {
      const std::span<const float> row = runner[i].before();
      if (!runner[i].was_autoreset()) normalizer_rows_.insert(normalizer_rows_.end(), row.begin(), row.end());
    }
    obs_normalizer_.update(normalizer_rows_);
  }
  if (reward_normalizer_.is_on()) {
    normalizer_rows_.clear();
    for (int64_t i = 0; i < n_envs(); ++i) {
      if (runner[i].was_autoreset()) continue;
      const double earlier = runner[i].episode_length() > 1 ? setup_.gamma * returns_[i] : 0;
      returns_[i] = static_cast<float>(earlier + runner.outcomes()[i].reward);
      normalizer_rows_.push_back(returns_[i]);
    }
    reward_normalizer_.update(normalizer_rows_);
  }
}

void Agent::set_budget(int64_t total) {
  if (total < 1) refuse("set_budget: the steps must be at least 1, not {}", total);
  if (!has_schedule_steps_) setup_.schedule_steps = total;
  update_progress();
}

void Agent::update_progress() {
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

Network Agent::unregistered_network(const NetworkMaker& maker, const NetworkSpec& spec,
                                    double output_gain) const {
  Network network = make_network(
      maker ? maker : mlp_maker(setup_.net_arch, setup_.activation, setup_.init, output_gain), spec, rng_);
  network.module().synchronize_batch_norm();
  copy_from_first_rank(network.state());
  return network;
}

Network Agent::new_actor(const NetworkMaker& maker, const NetworkSpec& spec, double output_gain) {
  Network actor = unregistered_network(maker, spec, output_gain);
  add_tensors("actor.", Role::weights, actor.state());
  return actor;
}

Network Agent::new_network(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec) {
  Network network = unregistered_network(maker, spec, 1);
  add_tensors(name + ".", Role::auxiliary, network.state());
  return network;
}

Network Agent::new_target(const std::string& name, const NetworkMaker& maker, const Network& source) {
  Network target = new_network(name, maker, source.spec());
  if (target.parameters().empty() || &target.module() == &source.module())
    refuse("a network's maker must give a new module with parameters on each call");
  target.polyak_update(source, 1);
  target.module().eval();
  return target;
}

Critics Agent::new_critics(const std::string& name, const NetworkMaker& maker, const NetworkSpec& spec,
                           int64_t count) {
  std::vector<Network> critics{new_network(name + ".q1", maker, spec)};
  // The size of a custom network is known only now. Each critic has a target, gradients and two moments.
  require_memory(sizeof(float) * (5 * static_cast<double>(count) - 1) *
                     static_cast<double>(critics.front().module().parameter_count()),
                 fmt::format("{} such critics with their targets and optimiser", count), device());
  while (std::ssize(critics) < count)
    critics.push_back(new_network(fmt::format("{}.q{}", name, critics.size() + 1), maker, spec));
  return Critics(critics);
}

Critics Agent::new_targets(const std::string& name, const NetworkMaker& maker, const Critics& source) {
  std::vector<Network> targets;
  for (const Network& critic : source.networks())
    targets.push_back(new_target(fmt::format("{}.q{}", name, targets.size() + 1), maker, critic));
  return Critics(targets);
}

nn::Adam Agent::new_adam(const std::string& name, const std::vector<Tensor>& parameters, double rate,
                         double epsilon) {
  return add_optimizer(name, nn::Adam(parameters, {.learning_rate = rate, .epsilon = epsilon}));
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
  std::set<const void*> registered;
  const auto storage_of = [](const Tensor& tensor) { return tachy::detail::impl_of(tensor).storage.get(); };
  for (const auto& [name, tensor] : state_of({Role::weights, Role::auxiliary, Role::optimizer}))
    registered.insert(storage_of(tensor));
  const auto is_registered = [&](const Tensor& tensor) { return registered.contains(storage_of(tensor)); };
  if (!is_registered(optimizer.state().begin()->second))
    refuse("optimizer_step: a checkpoint would lack this optimiser; register it with add_optimizer()");
  if (!std::ranges::all_of(optimizer.parameters(), is_registered))
    refuse("optimizer_step: a parameter is not registered as weights or auxiliary; use add_tensor()");
  const std::string& schedule = setup_.learning_rate_schedule;
  optimizer.set_learning_rate(schedule == "constant" ? full({}, rate, DType::float64)
                                                     : scheduled(rate, schedule));
  const std::vector<Tensor> gradients = mean_over_ranks(grad(loss, optimizer.parameters()));
  optimizer.step(max_norm > 0 ? nn::clip_by_norm(gradients, max_norm) : gradients);
}

void Agent::count_update(const Tensor& values, size_t first) {
  if (first + values.numel() > metric_count_)
    refuse("an update gave {} metrics for {} names", values.numel(),
           metric_count_ - std::min(first, metric_count_));
  ++updates_;
  // Small enough that std::function allocates nothing.
  struct {
    uint64_t step : 52, first : 12;
  } const tag{static_cast<uint64_t>(steps()), kEpisodeMetrics + first};
  metrics_.when_ready(values, [this, tag](std::span<const float> ready) {
    for (size_t i = 0; i < ready.size(); ++i) {
      const std::string& name = metrics_.names()[tag.first + i];
      if (!std::isfinite(ready[i])) {
        tachy::detail::fail(
            "step {}: {} is {}; try a lower learning rate, or smaller rewards and observations",
            uint64_t{tag.step}, name, std::isnan(ready[i]) ? "NaN" : "infinite");
      }
      metrics_.add(name, ready[i]);
    }
  });
}

}  // namespace tachy::rl
