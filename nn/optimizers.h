#pragma once

#include <concepts>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

// The update rules are PyTorch's. All state is in tensors, so a step can be compiled.
namespace tachy::nn {

/// Updates parameters in place. Make it after any Module::to(), and outside compile(). It refuses bfloat16
/// parameters, in which small steps would round to nothing.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;

  const std::vector<Tensor>& parameters() const { return parameters_; }
  /// Updates the parameters, given their gradients in order. It throws if the gradients are those of a loss
  /// that depends on none of the parameters.
  void step(const std::vector<Tensor>& gradients);
  /// Short for step(grad(loss, parameters())).
  void minimize(const Tensor& loss);

  double learning_rate() const { return learning_rate_.item<double>(); }
  /// Sets the learning rate, also of steps that are already compiled. Inside compile() it must be a tensor.
  void set_learning_rate(double rate);
  void set_learning_rate(const Tensor& rate);

  /// The learning rate, step count and moments, like PyTorch's state_dict(). They are not copies.
  const NamedTensors& state() const { return state_; }
  void load_state(const NamedTensors& values);

  /// data_parallel(), in place.
  void make_data_parallel();

 protected:
  Optimizer(std::vector<Tensor> parameters, double learning_rate);

  /// Adds a tensor of zeros for each parameter to state(), and returns those tensors.
  std::vector<Tensor> add_moments(const std::string& name);
  /// The learning rate as a float64 scalar, and the step count, this step included, as an int64 scalar.
  const Tensor& rate_tensor() const { return learning_rate_; }
  const Tensor& step_tensor() const { return steps_; }

 private:
  /// The update rule. step() has checked and detached the gradients.
  virtual void update(const std::vector<Tensor>& gradients) = 0;

  std::vector<Tensor> parameters_;
  std::vector<DType> dtypes_;
  std::vector<Device> devices_;
  Tensor learning_rate_;
  Tensor steps_;
  NamedTensors state_;
  bool is_data_parallel_ = false;
};

/// Makes `optimizer` average its gradients over all ranks, like PyTorch's DistributedDataParallel. It calls
/// join_ranks(), and broadcasts rank 0's parameters and state().
template <std::derived_from<Optimizer> Kind>
Kind data_parallel(Kind optimizer) {
  optimizer.make_data_parallel();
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
  /// Added to the denominator. It is raised to at least the smallest normal number of the parameters' type.
  double epsilon = 1e-8;
  /// L2 penalty: this multiple of each weight is added to its gradient.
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
  /// Each step multiplies the weights by 1 - learning_rate * weight_decay.
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay.
class AdamW : public Adam {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamWOptions& o = {})
      : Adam(std::move(parameters), {o.learning_rate, o.beta1, o.beta2, o.epsilon, o.weight_decay}, true) {}
};

struct RmsPropOptions {
  double learning_rate = 1e-2;
  /// The decay of the running mean of the squared gradients.
  double alpha = 0.99;
  /// Added to the root of that mean. It is raised to at least the smallest normal number of the parameters'
  /// type.
  double epsilon = 1e-8;
  /// L2 penalty: this multiple of each weight is added to its gradient.
  double weight_decay = 0;
  double momentum = 0;
};

class RmsProp : public Optimizer {
 public:
  explicit RmsProp(std::vector<Tensor> parameters, const RmsPropOptions& options = {});

 private:
  void update(const std::vector<Tensor>& gradients) override;

  RmsPropOptions options_;
  std::vector<Tensor> squares_;
  std::vector<Tensor> velocities_;
};

/// The Euclidean norm of all the tensors together.
Tensor global_norm(const std::vector<Tensor>& tensors);
/// The gradients, scaled down together if their global_norm() is above `limit`.
std::vector<Tensor> clip_by_norm(const std::vector<Tensor>& gradients, double limit);
/// The gradients, with each element clamped to [-limit, limit].
std::vector<Tensor> clip_by_value(const std::vector<Tensor>& gradients, double limit);

/// Soft update of a target network, in place: target = (1 - tau) * target + tau * source.
void polyak_update(const std::vector<Tensor>& targets, const std::vector<Tensor>& sources, double tau);

}  // namespace tachy::nn
