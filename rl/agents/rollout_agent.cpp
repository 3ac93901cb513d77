#include <algorithm>
#include <cmath>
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

using detail::kIdle;
using tachy::detail::refuse;

namespace {

/// The critic's batch size when it evaluates a rollout: small enough to keep its activations in the cache.
constexpr int64_t kValueBatch = 256;
constexpr int64_t kImageValueBatch = 32;
/// For a few floats, a loop is quicker than a call of memmove.
void copy_few(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
}

Tensor checked_values(const Tensor& values, int64_t count) {
  if (values.shape() != Shape(count))
    refuse("value() must give one number for each of {} rows, not {}", count, to_string(values.shape()));
  return values;
}

}  // namespace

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
  if (state_size_ == 0) obs_normalizer_(current, inputs_.data());
  for (int64_t i = 0; state_size_ > 0 && i < n_envs(); ++i) {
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
  const int64_t sampled_size = action_size + 1 + state_size_ + rollout.value_size();
  const bool has_frames = rollout.frames().has_frames();
  const auto sampled_for = [&](int64_t i) { return &sampled_[i * sampled_size]; };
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
    copy_few(sampled_for(i), action_size + 1, own + at.action);
    copy_few(state + state_size_, rollout.value_size(), own + at.value);
    std::copy_n(state, state_size_, states_.data() + i * state_size_);
    // A row without frames is its own packed form.
    has_frames ? rollout.frames().pack(input, own) : copy_few(input.data(), size, own);
    write_input(runner[i].after(), false, state, has_frames ? input.data() : own + at.next_obs);
    if (has_frames) rollout.frames().pack(input, own + at.next_obs);
    const Outcome& outcome = runner.outcomes()[i];
    const auto reward = static_cast<float>(outcome.reward);
    own[at.reward] = reward;
    if (reward_normalizer_.is_on()) reward_normalizer_({&reward, 1}, own + at.reward);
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
      copy_few(addresses[first + i < std::ssize(addresses) ? first + i : 0], size, &batch[i * size]);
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

}  // namespace tachy::rl
