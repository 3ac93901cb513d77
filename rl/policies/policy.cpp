#include <algorithm>
#include <cmath>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/policies/backbone.h>
#include <tachy/rl/policies/mlp_head.h>
#include <tachy/rl/policies/model_file.h>
#include <tachy/rl/policy.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

Device device_of(const Network& network) {
  const std::vector<Tensor> parameters = network.parameters();
  return parameters.empty() ? Device() : parameters.front().device();
}

/// Built-in modules hold no C++ value that could change, so predict() need never stop to record them again.
CompileOptions compile_options_for(const Network& network) {
  return {.recheck = !detail::options_of(network.head()) ||
                     !detail::is_built_in_encoder(network.backbone().options.encoder)};
}

}  // namespace

Policy::Policy(Space observations, Space actions, Device device, const CompileOptions& compile_options)
    : observations_(std::move(observations)),
      actions_(std::move(actions)),
      observation_(zeros({observations_.size()}, DType::float32, device)),
      predict_(
          [this] {
            const Decision decision =
                decide(observation_, has_mask_.on() ? mask_ : Tensor(), state_, is_greedy_.on());
            if (state_.defined()) state_.assign(decision.state);
            return decision.action;
          },
          compile_options) {}

Policy::Policy(int64_t observation_size, Space actions, Device device)
    : Policy(detail::unbounded_box({observation_size}), std::move(actions), device) {}

Policy::Decision Policy::decide(const Tensor& observations, const Tensor& action_masks, const Tensor& state,
                                bool greedy) const {
  if (action_masks.defined() || state.defined())
    refuse("this policy takes no action mask and no state; for that it must override decide()");
  return {act(observations, greedy)};
}

void Policy::predict(std::span<const float> observation, std::span<float> action,
                     const PredictOptions& options) const {
  if (std::ssize(observation) != observation_size() || std::ssize(action) != actions_.size()) {
    refuse("predict: the observation and action must have sizes {} and {}, not {} and {}", observation_size(),
           actions_.size(), observation.size(), action.size());
  }
  if (const std::string fault = detail::fault_in(observation, observations_); !fault.empty())
    refuse("predict: the observation {}", fault);
  if (std::ssize(options.state) != state_size())
    refuse("predict: the policy's recurrent state has size {}, and was given {}", state_size(),
           options.state.size());
  const auto upload = [&](Tensor& tensor, std::span<const float> values) {
    if (!tensor.defined()) tensor = zeros({values.size()}, DType::float32, observation_.device());
    tensor.copy_from(values);
  };
  if (const std::span mask = options.action_mask; !mask.empty()) {
    if (std::ssize(mask) != actions_.mask_size()) {
      refuse("predict: an action mask for {} has size {}, not {}", to_string(actions_), actions_.mask_size(),
             mask.size());
    }
    if (const int64_t blocked = detail::first_without_choice(mask, actions_); blocked >= 0)
      refuse("predict: the action mask allows no choice in dimension {}", blocked);
    upload(mask_, mask);
  }
  if (!options.state.empty()) upload(state_, options.state);
  observation_.copy_from(observation);
  is_greedy_.set(options.greedy);
  has_mask_.set(!options.action_mask.empty());
  predict_().copy_to(action);
  if (std::ranges::any_of(action, [](float value) { return std::isnan(value); }))
    tachy::detail::fail("predict: the policy's action is NaN; the observation or the weights are too large");
  if (!options.state.empty()) state_.copy_to(options.state);
}

NetworkPolicy::NetworkPolicy(std::string kind, Network body, const Space& actions, uint64_t seed,
                             Normalizer normalizer)
    : Policy(body.backbone().observations, actions, device_of(body), compile_options_for(body)),
      kind_(std::move(kind)),
      body_(std::move(body)),
      normalizer_(std::move(normalizer)),
      rng_(detail::seed_for(detail::Stream::predictions, seed), device_of(body_)) {}

void NetworkPolicy::require_outputs(int64_t outputs) const {
  if (body_.spec().outputs == outputs) return;
  refuse("a {} policy needs {} outputs for {}, not {}", kind_, outputs, to_string(action_space()),
         body_.spec().outputs);
}

bool NetworkPolicy::uses_masks() const { return body_.backbone().mask_size > 0; }

Tensor NetworkPolicy::act(const Tensor& observations, bool greedy) const {
  return decide(observations, {}, {}, greedy).action;
}

Policy::Decision NetworkPolicy::decide(const Tensor& observations, const Tensor& action_masks,
                                       const Tensor& state, bool greedy) const {
  if (observations.rank() == 0 || observations.size(-1) != observation_size()) {
    refuse("observations of shape {} do not fit a network for {}", to_string(observations.shape()),
           to_string(observation_space()));
  }
  const auto with_width = [&](int64_t width) {
    Shape shape = observations.shape();
    shape[-1] = width;
    return shape;
  };
  const auto require_shape = [&](const Tensor& given, std::string_view name, int64_t width) {
    if (!given.defined() || (width > 0 && given.shape() == with_width(width))) return;
    refuse("for observations of shape {}, the {} must have shape {}, not {}", to_string(observations.shape()),
           name, to_string(with_width(width)), to_string(given.shape()));
  };
  require_shape(action_masks, "action masks", action_space().mask_size());
  require_shape(state, "recurrent state", state_size());
  if (state_size() > 0 && !state.defined())
    refuse(
        "a recurrent policy needs its state; call decide() with it, which is zeros at the start of an "
        "episode");

  const nn::InMode mode(body_.module(), false);
  // The network does not read a row's mask, and the state stands for the episode-start flag.
  std::vector<Tensor> parts{normalizer_(observations)};
  if (const int64_t unread = body_.backbone().row_size() - observation_size() - state_size(); unread > 0)
    parts.push_back(zeros(with_width(unread), DType::float32, observations.device()));
  if (state.defined()) parts.push_back(state);
  const Tensor rows = parts.size() == 1 ? parts.front() : concatenate(parts, -1);
  if (!state.defined()) return {choose(body_(rows), action_masks, greedy)};
  const Tensor steps = reshape(rows, {rows.numel() / rows.size(-1), rows.size(-1)});
  return {choose(reshape(body_(steps), with_width(body_.spec().outputs)), action_masks, greedy),
          reshape(body_.next_state(steps), state.shape())};
}

TensorFile NetworkPolicy::model() const { return detail::model_file(kind_, *this, normalizer_); }

}  // namespace tachy::rl
