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
#include <tachy/rl/envs/single_env.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/policies/action_bounds.h>
#include <tachy/rl/policies/backbone.h>

namespace tachy::rl {

using detail::seed_for;
using detail::Stream;
using tachy::detail::refuse;

namespace {

constexpr size_t kEpisodeMetrics = 2;
constexpr int64_t kDefaultBudget = 100'000;

/// A metric of this name that the program has declared is left to it.
void record_success(experiment::Metrics& metrics, bool success) {
  constexpr std::string_view kName = "success_rate";
  if (std::ranges::count(std::span(metrics.names()).first(metrics.declared()), kName) == 0)
    metrics.record(kName, success ? 1 : 0);
}

std::vector<std::string> with_episode_metrics(std::vector<std::string> names) {
  names.insert(names.begin(), {"episode_return", "episode_length"});
  return names;
}

/// Bytes that are to be normalised, such as Atari's RAM, are ordinary numbers.
Space as_agents_see(const Space& space, bool normalize_images, bool normalize_obs) {
  return normalize_images && !normalize_obs ? space : detail::without_bytes(space, normalize_images);
}

void check_encoder(const BackboneOptions& options, const EncoderMaker& own) {
  const bool is_built_in = detail::is_built_in_encoder(options.encoder);
  if (own && is_built_in && options.encoder != "auto")
    refuse("give an encoder of your own or encoder={}, not both", options.encoder);
  if ((own || !is_built_in) && options.features_dim > 0)
    refuse("features_dim is for a built-in conv net, and has no effect on the encoder {}",
           own ? "of your own" : options.encoder);
}

Normalizer normalizer_for(const Space& space, int64_t row_size) {
  const auto has = [&](Space::Kind kind) {
    return std::ranges::any_of(space.leaves(),
                               [&](const Space::Leaf& leaf) { return leaf.space.kind() == kind; });
  };
  if (has(Space::Kind::box) || !has(Space::Kind::bytes)) return {space, row_size};
  tachy::detail::warn_once("normalize_obs has no effect on images, which are scaled to [0, 1]");
  return {};
}

}  // namespace

Agent::Agent(EnvSource env, const Setup& setup, uint64_t seed, const std::vector<std::string>& metric_names,
             Device device)
    : Trainer(with_episode_metrics(metric_names)),
      setup_(setup),
      envs_(std::move(env).take(std::max<int64_t>(tachy::detail::partition_rows(setup.n_envs).count, 1))),
      observation_space_(
          as_agents_see(envs_.front()->observation_space(), setup.normalize_images, setup.normalize_obs)),
      action_space_(envs_.front()->action_space()),
      mask_size_(setup.action_masks ? action_space_.mask_size() : 0),
      runner_(std::make_unique<detail::BatchRunner>(
          envs_, setup.n_envs, seed_for(Stream::training_episodes, seed), setup.action_masks)),
      rng_(seed_for(Stream::networks, seed), device),
      obs_normalizer_(setup.normalize_obs ? normalizer_for(observation_space_, row_size()) : Normalizer()),
      reward_normalizer_(setup.normalize_reward ? Normalizer(1, false) : Normalizer()),
      returns_(setup.n_envs),
      progress_(zeros({})),
      warns_at_end_(setup.learning_rate_schedule != "constant"),
      has_schedule_steps_(setup.schedule_steps > 0) {
  if (setup_.schedule_steps == 0) setup_.schedule_steps = kDefaultBudget;
  checked_schedule(setup.learning_rate_schedule);
  if (setup.action_masks && mask_size_ == 0)
    refuse("action_masks is for discrete actions, and these are {}", to_string(action_space_));
  if (setup.actor_mlp.use_sde && action_space_.mask_size() > 0)
    refuse("use_sde is for continuous actions, and these are {}", to_string(action_space_));
  if (!setup.actor_mlp.use_sde && setup.sde_sample_freq != -1) refuse("sde_sample_freq needs use_sde");
  check_encoder(setup.backbone, setup.make_encoder);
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

VectorEnv& Agent::vector_env(int64_t index) const {
  int64_t end = 0;
  for (const auto& batch : envs_) {
    end += batch->size();
    if (index >= 0 && index < end) return *batch;
  }
  refuse("env({}): this rank has {} environments", index, own_envs());
}

Env& Agent::env(int64_t index) const {
  Env* single = detail::SingleEnv::inside(vector_env(index));
  if (single == nullptr) refuse("env({}) is part of a VectorEnv; use vector_env()", index);
  return *single;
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
  if (const auto* external = detail::as_external(*envs_.front())) metadata.merge(external->labels());
  for (const auto& env : envs_) {
    const auto* external = detail::as_external(*env);
    const std::string name = external != nullptr ? external->changed_name() : "";
    if (!name.empty()) metadata["env"] = name;
  }
  return metadata;
}

Tensor Agent::observations() {
  return obs_normalizer_(Tensor::from(runner_->observations(), {n_envs(), row_size()}).to(device()));
}

Transitions Agent::step_envs(const Tensor& actions) {
  const Shape shape{n_envs(), action_space_.size()};
  if (actions.numel() != shape.numel())
    refuse("step_envs: the actions must have shape {}, not {}", to_string(shape), to_string(actions.shape()));
  const Tensor obs = observations();
  const std::vector<float> chosen = actions.to_vector<float>();
  step_rows(chosen);
  std::vector<float> next_obs;
  std::vector<float> scalars;
  for (int64_t i = 0; i < n_envs(); ++i) {
    const detail::Slot& slot = (*runner_)[i];
    next_obs.insert(next_obs.end(), slot.after().begin(), slot.after().end());
    scalars.insert(scalars.end(), {static_cast<float>(outcomes()[i].reward),
                                   outcomes()[i].terminated ? 1.0F : 0.0F, slot.was_idle() ? 0.0F : 1.0F});
  }
  const auto rows = [&](const std::vector<float>& values) {
    return detach(Tensor::from(values, {n_envs(), std::ssize(values) / n_envs()}).to(device()));
  };
  const std::vector<Tensor> vectors = unbind(rows(scalars), 1);
  return {obs,
          rows(chosen),
          reward_normalizer_(vectors[0]),
          obs_normalizer_(rows(next_obs)),
          vectors[1],
          vectors[2],
          split_columns(rows(column_rows_), columns_)};
}

void Agent::add_column(const Column& column, ColumnSource source) {
  if (steps() > 0) refuse("add_column: the agent has taken steps; call it in the constructor");
  if (column.name.empty() || std::ranges::count(columns_, column.name, &Column::name) > 0)
    refuse("add_column: the name '{}' is empty or taken", column.name);
  if (!std::ranges::all_of(column.shape, [](int64_t size) { return size > 0; }))
    refuse("add_column: the sizes must be at least 1, not {}", to_string(column.shape));
  columns_.push_back(column);
  column_sources_.push_back(std::move(source));
  column_rows_.resize(n_envs() * size_of(columns_));
  widen_experience();
}

void Agent::read_columns() {
  const size_t width = column_rows_.size() / n_envs();
  for (size_t k = 0, first = 0; k < columns_.size(); first += columns_[k++].shape.numel()) {
    const size_t size = columns_[k].shape.numel();
    column_values_.resize(n_envs() * size);
    if (!column_sources_[k]) runner_->read_info(columns_[k].name, column_values_);
    for (int64_t i = 0; i < n_envs(); ++i) {
      const std::span value = std::span(column_values_).subspan(i * size, size);
      if (column_sources_[k]) column_sources_[k](i, value);
      if (!std::ranges::all_of(value, [](float x) { return std::isfinite(x); }))
        tachy::detail::fail("step {}: the column '{}' is not finite", steps(), columns_[k].name);
      std::ranges::copy(value, &column_rows_[i * width + first]);
    }
  }
}

std::span<const float> Agent::columns_of(int64_t env) const {
  const size_t width = column_rows_.size() / n_envs();
  return std::span(column_rows_).subspan(env * width, width);
}

void Agent::step_rows(std::span<const float> action) {
  runner_->step(action);
  read_columns();
  for (int64_t i = 0; i < n_envs(); ++i) {
    if (const std::optional<bool> success = (*runner_)[i].result().success)
      record_success(metrics_, *success);
    const std::optional<detail::EpisodeTotals>& episode = (*runner_)[i].finished();
    if (!episode) continue;
    metrics_.add("episode_return", episode->reward);
    metrics_.add("episode_length", episode->length);
  }
  update_normalizers();
  update_progress();
}

// A waiting environment has neither an observation nor a reward to count.
void Agent::update_normalizers() {
  const detail::BatchRunner& runner = *runner_;
  if (obs_normalizer_.is_on()) {
    normalizer_rows_.clear();
    for (int64_t i = 0; i < n_envs(); ++i) {
      const std::span<const float> row = runner[i].before();
      if (!runner[i].was_idle()) normalizer_rows_.insert(normalizer_rows_.end(), row.begin(), row.end());
    }
    obs_normalizer_.update(normalizer_rows_);
  }
  if (reward_normalizer_.is_on()) {
    normalizer_rows_.clear();
    for (int64_t i = 0; i < n_envs(); ++i) {
      if (runner[i].was_idle()) continue;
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
  share_passed_ = static_cast<float>(
      std::clamp(static_cast<double>(passed) / static_cast<double>(setup_.schedule_steps), 0.0, 1.0));
  progress_.copy_from(std::span(&share_passed_, 1));
  if (passed >= setup_.schedule_steps + n_envs() && std::exchange(warns_at_end_, false)) {
    tachy::detail::warn_once(fmt::format(
        "the learning rate has been 0 since step {}, so nothing more is learned; raise schedule_steps",
        setup_.schedule_steps));
  }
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

void Agent::note_update(const Tensor& values, size_t first) {
  // A derived class may have declared more than the constructor was given.
  const size_t names = metrics_.declared() - kEpisodeMetrics;
  if (first + values.numel() > names)
    refuse("an update gave {} metrics for {} names", values.numel(), names - std::min(first, names));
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
