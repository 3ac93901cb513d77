#pragma once

#include <concepts>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

// The updates are PyTorch's. All that changes from step to step is a tensor, so a step can be compiled.
namespace tachy::nn {

/// Updates parameters in place. Make it after any Module::to(), and outside compile(). It refuses bfloat16
/// parameters, in which small steps would round to nothing.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;

  const std::vector<Tensor>& parameters() const { return parameters_; }
  /// One gradient for each parameter, in order. It throws if they come from grad() of a loss that depends on
  /// none of the parameters.
  void step(const std::vector<Tensor>& gradients);
  /// Short for step(grad(loss, parameters())).
  void minimize(const Tensor& loss);

  double learning_rate() const { return learning_rate_.item<double>(); }
  /// Compiled steps follow. Inside compile(), where a number would be frozen, only the tensor form is
  /// allowed.
  void set_learning_rate(double rate);
  void set_learning_rate(const Tensor& rate);

  /// The rate, the count of steps and what it keeps for each parameter: the tensors themselves, not copies.
  const NamedTensors& state() const { return state_; }
  void load_state(const NamedTensors& values);

 protected:
  Optimizer(std::vector<Tensor> parameters, double learning_rate);

  /// Zeros like each parameter, which become part of state().
  std::vector<Tensor> add_moments(const std::string& name);
  /// Scalars: float64, and int64 with the step under way counted.
  const Tensor& rate_tensor() const { return learning_rate_; }
  const Tensor& step_tensor() const { return steps_; }

 private:
  template <std::derived_from<Optimizer> Kind>
  friend Kind data_parallel(Kind optimizer);

  void spread_over_ranks();
  /// The gradients are checked, and have no history.
  virtual void update(const std::vector<Tensor>& gradients) = 0;

  std::vector<Tensor> parameters_;
  std::vector<DType> dtypes_;
  std::vector<Device> devices_;
  Tensor learning_rate_;
  Tensor steps_;
  NamedTensors state_;
  bool is_spread_ = false;
};

/// `optimizer`, made to step on the mean_over_ranks() of its gradients. It calls join_ranks(), and gives all
/// ranks the first one's parameters and state().
template <std::derived_from<Optimizer> Kind>
Kind data_parallel(Kind optimizer) {
  static_cast<Optimizer&>(optimizer).spread_over_ranks();
  return optimizer;
}

struct SgdOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};

class Sgd : public Optimizer {
 public:
  explicit Sgd(std::vector<Tensor> parameters, const SgdOptions& options = {});

 private:
  void update(const std::vector<Tensor>& gradients) override;

  SgdOptions options_;
  std::vector<Tensor> velocities_;
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// One that is too small for the type of the parameters, or 0, counts as the least normal number of that
  /// type.
  double epsilon = 1e-8;
  /// This multiple of each weight is added to its gradient.
  double weight_decay = 0;
};

class Adam : public Optimizer {
 public:
  explicit Adam(std::vector<Tensor> parameters, const AdamOptions& options = {})
      : Adam(std::move(parameters), options, false) {}

 protected:
  Adam(std::vector<Tensor> parameters, const AdamOptions& options, bool decoupled);

 private:
  void update(const std::vector<Tensor>& gradients) override;

  AdamOptions options_;
  bool decoupled_;
  std::vector<Tensor> means_;
  std::vector<Tensor> squares_;
};

struct AdamWOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Each step shrinks the weights by this times the learning rate.
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay.
class AdamW : public Adam {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamWOptions& o = {})
      : Adam(std::move(parameters), {o.learning_rate, o.beta1, o.beta2, o.epsilon, o.weight_decay}, true) {}
};

/// The Euclidean norm of all the tensors together.
Tensor global_norm(const std::vector<Tensor>& tensors);
/// The gradients, scaled down together if their global_norm() is above `limit`.
std::vector<Tensor> clip_by_norm(const std::vector<Tensor>& gradients, double limit);
/// The gradients, with each element clamped to [-limit, limit].
std::vector<Tensor> clip_by_value(const std::vector<Tensor>& gradients, double limit);

/// Moves each of `targets`, in place, the share `tau` of the way to its source.
void polyak_update(const std::vector<Tensor>& targets, const std::vector<Tensor>& sources, double tau);

}  // namespace tachy::nn
