#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/agents/advantages.h>
#include <tachy/rl/agents/memory.h>
#include <tachy/rl/envs/batch_runner.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/replay/rollout_buffer.h>
#include <tachy/rl/rollout_agent.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

/// The critic's batch size when it evaluates a rollout: small enough to keep its activations in the cache.
constexpr int64_t kValueBatch = 256;
constexpr int64_t kImageValueBatch = 32;
/// The `terminated` of a step in which the environment was waiting, which is not a transition.
constexpr float kIdle = 2;

/// The rows of `rollout` at `index`, whose shape replaces the first axis.
Rollout take_rows(const Rollout& rollout, const Tensor& index) {
  std::vector<Tensor> parts = rollout;
  for (Tensor& part : parts) part = detach(take(part, index));
  return {parts, rollout.column_names()};
}

Tensor checked_values(const Tensor& values, int64_t count) {
  if (values.shape() != Shape(count))
    refuse("value() must give one number for each of {} rows, not {}", count, to_string(values.shape()));
  return values;
}

}  // namespace

Rollout::Rollout(const std::vector<Tensor>& tensors, const std::vector<std::string>& names) {
  if (tensors.size() != 6 + names.size())
    refuse("a Rollout has {} tensors, not {}", 6 + names.size(), tensors.size());
  auto next = tensors.begin();
  for (Tensor* part : {&obs, &action, &log_prob, &value, &advantage, &returns}) *part = *next++;
  for (const std::string& name : names) columns[name] = *next++;
}

Rollout::operator std::vector<Tensor>() const {
  std::vector<Tensor> all{obs, action, log_prob, value, advantage, returns};
  for (const auto& [name, column] : columns) all.push_back(column);
  return all;
}

std::vector<std::string> Rollout::column_names() const {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const auto& [name, column] : columns) names.push_back(name);
  return names;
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

RolloutAgent::RolloutAgent(EnvSource env, const Setup& setup, const Loop& loop,
                           const std::vector<std::string>& metric_names, uint64_t seed, Device device)
    : Agent(std::move(env), setup, seed, metric_names, device),
      loop_(loop),
      shuffles_(Tensor::from(std::vector<int64_t>{
          static_cast<int64_t>(detail::seed_for(detail::Stream::minibatches, seed)), 0})),
      act_([this] { return act(); }),
      value_([this](const Tensor& packed) {
        const auto mode = eval_mode();
        return value(rollout_->frames().unpack(packed));
      }),
      clipped_(n_envs() * action_space().size()) {
  check_loop();
  progress_lag_ = loop.n_steps * n_envs();
  widen_experience();
  add_tensor("shuffles", Role::loop, shuffles_);
  add_hooks("rollout.", Role::experience,
            {[this] { return rollout_->state(); },
             [this](const NamedTensors& saved) { rollout_->load_state(saved); },
             [this](const NamedTensors& saved) { rollout_->check_state(saved); }});
  if (setup.backbone.recurrent == "none") return;
  add_value(
      "recurrent_state", Role::loop, [this] { return Tensor::from(states_); },
      [this](const Tensor& saved) { saved.copy_to(states_); });
}

RolloutAgent::~RolloutAgent() = default;

void RolloutAgent::check_loop() const {
  const BackboneOptions& backbone = setup_.backbone;
  if (const BackboneOptions usual;
      backbone.recurrent == "none" &&
      (backbone.lstm_hidden_size != usual.lstm_hidden_size || backbone.n_lstm_layers != usual.n_lstm_layers ||
       loop_.sequence_length != 0 || setup_.shares_core))
    refuse(
        "lstm_hidden_size, n_lstm_layers, sequence_length and shared_lstm need recurrent to be lstm or gru");
  if (setup_.shares_core && !setup_.shares_encoder) refuse("shared_lstm needs share_features_extractor");
  if (loop_.sequence_length > std::min(loop_.n_steps, loop_.batch_size))
    refuse("sequence_length ({}) must be at most n_steps and batch_size", loop_.sequence_length);
  const auto rows = static_cast<double>(setup_.batch_size);
  const detail::AgentSizes sizes{observation_space(), action_space(), actor_mlp().net_arch,
                                 std::min(rows, static_cast<double>(loop_.batch_size))};
  require_memory(detail::on_policy_bytes(sizes, rows),
                 "networks of these widths (net_arch) and rollouts of this n_steps", device());
}

void RolloutAgent::widen_experience() {
  state_size_ = 0;
  for (const Network& network : recurrent_networks_) state_size_ += network.state_size();
  states_.assign(n_envs() * state_size_, 0);
  rollout_.reset();
  rollout_ = std::make_unique<detail::RolloutBuffer>(observation_space(), input_size(), action_space().size(),
                                                     size_of(columns_), loop_.n_steps, n_envs(),
                                                     setup_.shares_encoder);
  obs_ = zeros({tachy::detail::shard_of(n_envs()).count, input_size()}, DType::float32, device());
  inputs_.resize(n_envs() * input_size());
  sampled_.resize(n_envs() * (action_space().size() + 1 + state_size_ + rollout_->value_size()));
}

void RolloutAgent::write_input(std::span<const float> observation, bool is_start, const float* state,
                               float* input) const {
  obs_normalizer_(observation, input);
  if (state_size_ == 0) return;
  input[row_size()] = is_start ? 1 : 0;
  std::copy_n(state, state_size_, input + row_size() + 1);
}

// compile() merges the actor's pass through its encoder and core with those for its next state and value.
Tensor RolloutAgent::act() {
  const auto mode = eval_mode();
  const auto [action, log_prob] = explore(obs_);
  const int64_t count = obs_.size(0);
  if (action.shape() != Shape(count, action_space().size()) || log_prob.shape() != Shape(count)) {
    refuse(
        "explore() must give actions of shape [{0}, {1}] and log-probabilities of shape [{0}], not {2} and "
        "{3}",
        count, action_space().size(), to_string(action.shape()), to_string(log_prob.shape()));
  }
  std::vector<Tensor> parts{action, unsqueeze(log_prob, 1)};
  for (const Network& network : recurrent_networks_) parts.push_back(network.next_state(obs_));
  if (rollout_->value_size() > 0) parts.push_back(unsqueeze(checked_values(value(obs_), count), 1));
  return concatenate(parts, 1).to(DType::float32);
}

void RolloutAgent::sample_actions() {
  resample_noise(rollout_->size() / n_envs());
  const std::span<const float> current = runner_->observations();
  for (int64_t i = 0; i < n_envs(); ++i) {
    write_input(current.subspan(i * row_size(), row_size()), (*runner_)[i].is_at_start(),
                states_.data() + i * state_size_, &inputs_[i * input_size()]);
  }
  const Shard shard(n_envs());
  const auto own_rows = [&](std::vector<float>& all) {
    const int64_t width = std::ssize(all) / n_envs();
    return std::span(all).subspan(shard.first() * width, shard.count() * width);
  };
  obs_.copy_from(own_rows(inputs_));
  act_().copy_to(own_rows(sampled_));
  tachy::detail::all_gather_rows(sampled_.data(), n_envs(), sampled_.size() / n_envs() * sizeof(float));
}

void RolloutAgent::step() {
  const detail::BatchRunner& runner = *runner_;
  detail::RolloutBuffer& rollout = *rollout_;
  const detail::RolloutBuffer::Offsets& at = rollout.offsets();
  const std::vector<float>& low = action_space().low();
  const std::vector<float>& high = action_space().high();
  const int64_t action_size = std::ssize(low);
  const int64_t size = input_size();
  const auto sampled_for = [&](int64_t i) { return &sampled_[i * (std::ssize(sampled_) / n_envs())]; };
  sample_actions();
  for (int64_t i = 0; i < n_envs(); ++i) {
    // The previous step's episode has ended or was abandoned.
    if (runner[i].is_at_start()) rollout.end_episode(i);
    const float* sampled = sampled_for(i);
    if (std::isnan(sampled[action_size])) metrics_.settle();  // reports a NaN loss first, if there was one
    for (int64_t k = 0; k < action_size; ++k)
      clipped_[i * action_size + k] = std::clamp(sampled[k], low[k], high[k]);
  }
  try {
    step_rows(clipped_);
  } catch (...) {  // the step is lost in every environment, so no advantage may span it
    for (int64_t i = 0; i < n_envs(); ++i) rollout.end_episode(i);
    throw;
  }
  for (int64_t i = 0; i < n_envs(); ++i) {
    float* own = rollout.append();
    const std::span input(&inputs_[i * size], size);
    const float* state = sampled_for(i) + action_size + 1;
    rollout.frames().pack(input, own);
    std::copy_n(sampled_for(i), action_size + 1, own + at.action);
    std::copy_n(state, state_size_, states_.data() + i * state_size_);
    std::copy_n(state + state_size_, rollout.value_size(), own + at.value);
    write_input(runner[i].after(), false, state, input.data());
    rollout.frames().pack(input, own + at.next_obs);
    const Outcome& outcome = runner.outcomes()[i];
    const auto reward = static_cast<float>(outcome.reward);
    reward_normalizer_({&reward, 1}, own + at.reward);
    own[at.terminated] = runner[i].was_idle() ? kIdle : outcome.terminated ? 1 : 0;
    own[at.ends] = 0;
    if (at.width > at.columns) std::ranges::copy(columns_of(i), own + at.columns);
  }
  if (!rollout.is_full()) return;
  const Rollout steps = finish_rollout();
  if (const std::optional<Rollout> real = state_size_ > 0 ? as_sequences(steps) : without_idle_steps(steps))
    update(*real);
}

std::vector<float> RolloutAgent::values_at(const std::vector<const float*>& addresses) const {
  const int64_t size = rollout_->frames().packed_size();
  // The batches are equal, and the last is filled up with the first row.
  const int64_t usual = (loop_.n_steps + 1) * n_envs();
  const int64_t count = std::min(rollout_->frames().has_frames() ? kImageValueBatch : kValueBatch, usual);
  std::vector<float> batch(count * size);
  std::vector<Tensor> values;
  const tachy::detail::Rows own = tachy::detail::partition_rows((std::ssize(addresses) + count - 1) / count);
  for (int64_t first = own.first * count; std::ssize(values) < own.count; first += count) {
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(addresses[first + i < std::ssize(addresses) ? first + i : 0], size, &batch[i * size]);
    values.push_back(checked_values(value_(Tensor::from(batch, {count, size}).to(device())), count));
  }
  std::vector<float> all(own.total * count);
  if (own.count > 0)
    concatenate(values).copy_to(std::span(all).subspan(own.first * count, own.count * count));
  tachy::detail::all_gather_rows(all.data(), own.total, count * sizeof(float));
  return all;
}

Rollout RolloutAgent::finish_rollout() {
  const NoGrad no_history;
  detail::RolloutBuffer& rollout = *rollout_;
  const detail::RolloutBuffer::Offsets& at = rollout.offsets();
  // Whatever is thrown below, the next step begins a new rollout.
  const std::unique_ptr<detail::RolloutBuffer, void (*)(detail::RolloutBuffer*)> clears(
      &rollout, [](detail::RolloutBuffer* full) { full->clear(); });
  const int64_t count = rollout.size();
  // A step's next value is that of the following step, except at the end of an episode or of the rollout.
  const auto is_cut = [&](int64_t i) { return rollout.row(i)[at.ends] != 0 || i + n_envs() >= count; };
  const auto is_terminal = [&](int64_t i) { return rollout.row(i)[at.terminated] != 0; };
  std::vector<float> values = rollout.fields(at.value, at.columns).to_vector<float>();
  std::vector<const float*> addresses(count - std::ssize(values));
  for (int64_t i = 0; i < count; ++i) {
    if (values.empty()) addresses[i] = rollout.row(i);
    if (is_cut(i) && !is_terminal(i)) addresses.push_back(rollout.row(i) + at.next_obs);
  }
  std::ranges::copy(values_at(addresses), std::back_inserter(values));
  std::vector<detail::ValuedStep> steps(count);
  for (int64_t i = 0, extra = count; i < count; ++i) {
    // An idle step gets an advantage of 0.
    const float reward = rollout.row(i)[at.terminated] == kIdle ? values[i] : rollout.row(i)[at.reward];
    steps[i] = {reward, values[i], is_terminal(i) ? 0 : values[is_cut(i) ? extra++ : i + n_envs()],
                is_cut(i)};
  }

  const auto part = [&](int64_t first, int64_t end) { return rollout.fields(first, end).to(device()); };
  const Tensor value = Tensor::from(std::span(values).first(count)).to(device());
  const Tensor advantage =
      Tensor::from(detail::generalized_advantages(steps, n_envs(), setup_.gamma, loop_.gae_lambda))
          .to(device());
  std::vector<Tensor> tensors{rollout.frames().unpack(rollout.fields(at.obs, at.action)).to(device()),
                              part(at.action, at.log_prob),
                              flatten(part(at.log_prob, at.next_obs)),
                              value,
                              advantage,
                              advantage + value};
  for (Tensor& tensor : tensors) tensor = detach(tensor);
  Rollout result(tensors);
  if (!columns_.empty()) result.columns = split_columns(part(at.columns, at.width), columns_);
  return result;
}

// Copies of evenly spaced real rows replace the idle rows, so the size stays and nothing is recompiled.
std::optional<Rollout> RolloutAgent::without_idle_steps(const Rollout& rollout) const {
  std::vector<int64_t> real;
  for (int64_t i = 0; i < rollout.size(); ++i) {
    if (rollout_->row(i)[rollout_->offsets().terminated] != kIdle) real.push_back(i);
  }
  const int64_t count = std::ssize(real);
  if (count == 0) return std::nullopt;
  if (count == rollout.size()) return rollout;
  const int64_t idle = rollout.size() - count;
  for (int64_t i = 0; i < idle; ++i) real.push_back(real[(2 * i + 1) * count / (2 * idle)]);
  return take_rows(rollout, Tensor::from(real).to(device()));
}

// Idle steps lie between episodes, so copies of other episodes, from their first steps on, can replace them.
// If no episode has begun in this rollout, they stay, with advantages of 0. If all are idle, there are no
// rows.
std::vector<int64_t> RolloutAgent::rows_for_sequences() const {
  const detail::RolloutBuffer::Offsets& at = rollout_->offsets();
  const auto is_idle = [&](int64_t i) { return rollout_->row(i)[at.terminated] == kIdle; };
  const auto follows_end = [&](int64_t i) {
    return i >= n_envs() && rollout_->row(i - n_envs())[at.ends] != 0;
  };
  std::vector<int64_t> rows(loop_.n_steps * n_envs());
  std::iota(rows.begin(), rows.end(), 0);
  if (std::ranges::all_of(rows, is_idle)) return {};
  std::vector<int64_t> episodes;
  for (int64_t env = 0; env < n_envs(); ++env) {
    bool has_begun = false;
    for (int64_t i = env; i < std::ssize(rows); i += n_envs()) {
      has_begun |= follows_end(i);
      if (has_begun && !is_idle(i)) episodes.push_back(i);
    }
  }
  size_t next = 0;
  for (int64_t env = 0; env < n_envs() && !episodes.empty(); ++env) {
    for (int64_t i = env; i < std::ssize(rows); i += n_envs()) {
      if (!is_idle(i)) continue;
      const bool is_first = i < n_envs() || !is_idle(i - n_envs());
      while (is_first && !follows_end(episodes[next])) next = (next + 1) % episodes.size();
      rows[i] = episodes[next];
      next = (next + 1) % episodes.size();
    }
  }
  return rows;
}

// If the length does not divide n_steps, an environment's last sequence overlaps the one before it.
std::optional<Rollout> RolloutAgent::as_sequences(const Rollout& rollout) const {
  const std::vector<int64_t> source = rows_for_sequences();
  if (source.empty()) return std::nullopt;
  const int64_t n_steps = loop_.n_steps;
  const int64_t length =
      loop_.sequence_length > 0 ? loop_.sequence_length : std::min(n_steps, loop_.batch_size);
  std::vector<int64_t> rows;
  for (int64_t env = 0; env < n_envs(); ++env) {
    for (int64_t first = 0; first < n_steps; first += length) {
      for (int64_t t = 0; t < length; ++t)
        rows.push_back(source[(std::min(first, n_steps - length) + t) * n_envs() + env]);
    }
  }
  return take_rows(rollout, Tensor::from(rows, {std::ssize(rows) / length, length}).to(device()));
}

std::vector<Rollout> RolloutAgent::minibatches(const Rollout& rollout, int64_t size) {
  if (size < 1) refuse("minibatches: the size must be at least 1, not {}", size);
  std::vector<int64_t> stream = shuffles_.to_vector<int64_t>();
  RandomStream random(split_seed(stream[0], stream[1]++));
  shuffles_.copy_from(stream);
  std::vector<int64_t> order(rollout.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = rollout.size() - 1; i > 0; --i) std::swap(order[i], order[random.integer(i + 1)]);

  const Tensor index = Tensor::from(order).to(device());
  const int64_t length = rollout.value.numel() / std::max<int64_t>(rollout.size(), 1);
  const int64_t rows = std::max<int64_t>(size / std::max<int64_t>(length, 1), 1);
  std::vector<int64_t> sizes(rollout.size() / rows, rows);
  const int64_t rest = rollout.size() % rows;
  if (rest * length == 1 && !sizes.empty()) ++sizes.back();
  if (rest * length > 1 || sizes.empty()) sizes.push_back(rest);
  std::vector<std::vector<Tensor>> batches(sizes.size());
  for (const Tensor& whole : std::vector<Tensor>(rollout)) {
    const std::vector<Tensor> pieces = split(detach(take(whole, index)), sizes, 0);
    for (size_t i = 0; i < pieces.size(); ++i) batches[i].push_back(detach(pieces[i]));
  }
  std::vector<Rollout> result;
  result.reserve(batches.size());
  for (const std::vector<Tensor>& batch : batches) result.emplace_back(batch, rollout.column_names());
  return result;
}

}  // namespace tachy::rl
