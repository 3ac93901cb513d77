#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/ranks.h>
#include <tachy/core/safetensors.h>
#include <tachy/nn/optimizers.h>

namespace tachy::nn {

using detail::impl_of;
using detail::map_to_vector;
using detail::refuse;

namespace {

void check_not_negative(std::string_view name, double value) {
  if (!(value >= 0) || std::isinf(value)) refuse("{} must be finite and at least 0, not {}", name, value);
}

void check_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) refuse("{} must be at least 0 and below 1, not {}", name, value);
}

void check_pairs(std::string_view caller, const std::vector<Tensor>& parameters,
                 const std::vector<Tensor>& others, std::string_view kind) {
  if (parameters.size() != others.size())
    refuse("{}: {} parameters but {} {}s", caller, parameters.size(), others.size(), kind);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].shape() == others[i].shape()) continue;
    refuse("{}: parameter {} and its {} differ in shape: {} and {}", caller, i, kind,
           to_string(parameters[i].shape()), to_string(others[i].shape()));
  }
}

/// Whether every gradient is the zeros that grad() returns for a tensor that the loss does not depend on.
bool are_unreached(const std::vector<Tensor>& gradients) {
  return !gradients.empty() && std::ranges::all_of(gradients, [](const Tensor& gradient) {
    return impl_of(gradient).origin == detail::Origin::unreached && impl_of(gradient).storage->version == 0;
  });
}

/// global_norm() as float64, which does not overflow for any float32 tensors.
Tensor wide_global_norm(const std::vector<Tensor>& tensors) {
  if (tensors.empty()) refuse("global_norm: no tensors were given");
  // The squares of any narrower type fit float64, so one root serves for all.
  const bool has_float64 = std::ranges::count(tensors, DType::float64, &Tensor::dtype) > 0;
  const Tensor parts = stack(map_to_vector(tensors, [&](const Tensor& x) {
    return has_float64 ? detail::root_mean_square(x, {}, false, 1)
                       : detail::mean_square(detail::as_floating(x), {}, false, 1, DType::float64);
  }));
  return has_float64 ? norm(parts) : detail::safe_sqrt(sum(parts));
}

}  // namespace

Optimizer::Optimizer(std::vector<Tensor> parameters, double learning_rate)
    : parameters_(std::move(parameters)) {
  forbid_in_compile("an optimiser would be reset on each call; make it outside compile()");
  if (parameters_.empty()) refuse("an optimiser needs at least one parameter");
  std::set<const void*> seen;
  for (const Tensor& parameter : parameters_) {
    if (parameter.dtype() < DType::float32 || impl_of(parameter).layout.is_broadcast() ||
        !seen.insert(&impl_of(parameter)).second) {
      refuse(
          "an optimiser's parameters must be distinct float32 or float64 tensors, and not broadcast views; "
          "number {} is not",
          dtypes_.size());
    }
    dtypes_.push_back(parameter.dtype());
    devices_.push_back(parameter.device());
  }
  learning_rate_ = state_["learning_rate"] = zeros({}, DType::float64, parameters_.front().device());
  steps_ = state_["steps"] = zeros({}, DType::int64, parameters_.front().device());
  set_learning_rate(learning_rate);
  for (const Tensor& parameter : parameters_) {
    // Updates would invalidate the history of a computed starting value, such as 0.1 * noise.
    detail::TensorImpl& impl = impl_of(parameter);
    impl.node = nullptr;
    impl.writes = nullptr;
    impl.origin = detail::Origin::ordinary;
    impl.is_parameter = true;
    impl.is_trainable = true;
    detail::mark_weight(parameter);
  }
}

void Optimizer::step(const std::vector<Tensor>& gradients) {
  check_pairs("step", parameters_, gradients, "gradient");
  if (are_unreached(gradients)) {
    refuse(
        "step: the loss depends on none of the parameters, so nothing would be trained; look for a detach(), "
        "for an op without a gradient such as argmax(), or for an optimiser that was made for another "
        "network");
  }
  std::set<const void*> updated;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].dtype() != dtypes_[i] || parameters_[i].device() != devices_[i]) {
      refuse("step: a parameter has changed its type or device; make the optimiser after Module::to()");
    }
    updated.insert(impl_of(parameters_[i]).storage.get());
  }
  const NoGrad no_history;
  const std::vector values = map_to_vector(gradients, [&](const Tensor& gradient) {
    return updated.contains(impl_of(gradient).storage.get()) ? clone(gradient) : detach(gradient);
  });
  steps_.assign(steps_ + 1);
  update(is_data_parallel_ ? mean_over_ranks(values) : values);
}

void Optimizer::make_data_parallel() {
  join_ranks();
  NamedTensors all = state_;
  for (size_t i = 0; i < parameters_.size(); ++i) all[fmt::format("parameter.{}", i)] = parameters_[i];
  copy_from_first_rank(all);
  is_data_parallel_ = true;
}

void Optimizer::minimize(const Tensor& loss) { step(grad(loss, parameters_)); }

void Optimizer::set_learning_rate(double rate) {
  forbid_in_compile("set_learning_rate(number) would be frozen; call it outside, or pass a tensor");
  check_not_negative("the learning rate", rate);
  learning_rate_.copy_from(std::span(&rate, 1));
}

void Optimizer::set_learning_rate(const Tensor& rate) { learning_rate_.assign(reshape(rate, {})); }

void Optimizer::load_state(const NamedTensors& values) { assign_all(state_, values); }

std::vector<Tensor> Optimizer::add_moments(const std::string& name) {
  std::vector<Tensor> moments = map_to_vector(parameters_, zeros_like);
  for (size_t i = 0; i < moments.size(); ++i) state_[fmt::format("{}.{}", name, i)] = moments[i];
  return moments;
}

Sgd::Sgd(std::vector<Tensor> parameters, const SgdOptions& options)
    : Optimizer(std::move(parameters), options.learning_rate), options_(options) {
  check_fraction("Sgd: momentum", options.momentum);
  check_not_negative("Sgd: weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) refuse("Sgd: nesterov needs a momentum above 0");
  if (options.momentum > 0) velocities_ = add_moments("velocity");
}

void Sgd::update(const std::vector<Tensor>& gradients) {
  const detail::Attrs attrs = detail::SgdAttrs{options_.momentum, options_.weight_decay, options_.nesterov};
  for (size_t i = 0; i < gradients.size(); ++i) {
    optimizer_step(
        detail::ops::sgd_update, attrs, step_tensor(), rate_tensor(), gradients[i],
        velocities_.empty() ? std::vector{parameters()[i]} : std::vector{parameters()[i], velocities_[i]});
  }
}

Adam::Adam(std::vector<Tensor> parameters, const AdamOptions& options, bool decoupled)
    : Optimizer(std::move(parameters), options.learning_rate), options_(options), decoupled_(decoupled) {
  check_fraction("Adam: beta1", options.beta1);
  check_fraction("Adam: beta2", options.beta2);
  check_not_negative("Adam: epsilon", options.epsilon);
  check_not_negative("Adam: weight_decay", options.weight_decay);
  means_ = add_moments("mean");
  squares_ = add_moments("square");
}

void Adam::update(const std::vector<Tensor>& gradients) {
  const detail::Attrs attrs =
      detail::AdamAttrs{options_.beta1, options_.beta2, options_.epsilon, options_.weight_decay, decoupled_};
  for (size_t i = 0; i < gradients.size(); ++i) {
    optimizer_step(detail::ops::adam_update, attrs, step_tensor(), rate_tensor(), gradients[i],
                   {parameters()[i], means_[i], squares_[i]});
  }
}

RmsProp::RmsProp(std::vector<Tensor> parameters, const RmsPropOptions& options)
    : Optimizer(std::move(parameters), options.learning_rate), options_(options) {
  check_fraction("RmsProp: alpha", options.alpha);
  check_not_negative("RmsProp: epsilon", options.epsilon);
  check_not_negative("RmsProp: weight_decay", options.weight_decay);
  check_fraction("RmsProp: momentum", options.momentum);
  squares_ = add_moments("square");
  if (options.momentum > 0) velocities_ = add_moments("velocity");
}

void RmsProp::update(const std::vector<Tensor>& gradients) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Tensor& weight = parameters()[i];
    const DType dtype = weight.dtype();
    const double tiny =
        dtype == DType::float64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
    Tensor gradient = gradients[i].to(dtype);
    if (options_.weight_decay > 0) gradient = gradient + options_.weight_decay * weight;
    squares_[i].assign(options_.alpha * squares_[i] + (1 - options_.alpha) * gradient * gradient);
    Tensor direction = gradient / (sqrt(squares_[i]) + std::max(options_.epsilon, tiny));
    if (!velocities_.empty()) {
      velocities_[i].assign(options_.momentum * velocities_[i] + direction);
      direction = velocities_[i];
    }
    weight.assign(weight - rate_tensor().to(dtype) * direction);
  }
}

Tensor global_norm(const std::vector<Tensor>& tensors) {
  DType dtype = DType::bfloat16;
  for (const Tensor& tensor : tensors) dtype = std::max(dtype, detail::floating_type(tensor));
  return wide_global_norm(tensors).to(dtype);
}

std::vector<Tensor> clip_by_norm(const std::vector<Tensor>& gradients, double limit) {
  if (!(limit > 0)) refuse("clip_by_norm: the limit must be above 0, not {}", limit);
  if (are_unreached(gradients)) return gradients;
  const Tensor scale = 1 / maximum(wide_global_norm(gradients) / limit, 1);
  // A scale too small for float32 is applied in two parts. The first is a power of two, and usually 1.
  const Tensor first = where(scale < 0x1p-80, 0x1p-80, 1.0);
  const Tensor second = scale / first;
  return map_to_vector(gradients, [&](const Tensor& gradient) {
    const DType dtype = is_floating(gradient.dtype()) ? gradient.dtype() : DType::float32;
    return gradient * first.to(dtype) * second.to(dtype);
  });
}

std::vector<Tensor> clip_by_value(const std::vector<Tensor>& gradients, double limit) {
  if (!(limit > 0)) refuse("clip_by_value: the limit must be above 0, not {}", limit);
  if (are_unreached(gradients)) return gradients;
  return map_to_vector(gradients, [&](const Tensor& gradient) { return clamp(gradient, -limit, limit); });
}

void polyak_update(const std::vector<Tensor>& targets, const std::vector<Tensor>& sources, double tau) {
  check_pairs("polyak_update", targets, sources, "source");
  if (!(tau >= 0 && tau <= 1)) refuse("polyak_update: tau must be from 0 to 1, not {}", tau);
  const NoGrad no_history;
  for (size_t i = 0; i < targets.size(); ++i)
    targets[i].assign(tau == 1 ? sources[i] : lerp(targets[i], sources[i], tau));
}

}  // namespace tachy::nn
