#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/nn/optimizers.h>

#include "float64_rule.h"
#include "nn.h"
#include "objects.h"
#include "tensor_group.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

/// The Python class nn.Optimizer: a C++ optimiser, and the names of its parameters.
struct OptimizerObject {
  TensorGroup parameters;
  std::shared_ptr<nn::Optimizer> optimizer;
};

template <class Kind>
struct OptimizerOf : OptimizerObject {
  template <class Options>
  OptimizerOf(const TensorGroup& given, const Options& options)
      : OptimizerObject{given, std::make_shared<Kind>(given.tensors, options)} {}
};

/// An optimiser whose rule is the update() of a Python subclass.
class PythonRule : public nn::Optimizer {
 public:
  PythonRule(nb::handle owner, const std::vector<Tensor>& given, double rate)
      : Optimizer(given, rate), owner_(owner) {}

  using Optimizer::add_moments;
  using Optimizer::rate_tensor;
  using Optimizer::step_tensor;

 private:
  void update(const std::vector<Tensor>& gradients) override { owner_.attr("update")(gradients); }

  nb::handle owner_;
};

PythonRule& python_rule(const OptimizerObject& self) {
  auto* const rule = dynamic_cast<PythonRule*>(self.optimizer.get());
  if (rule == nullptr) detail::refuse("this is only for a class that derives from nn.Optimizer itself");
  return *rule;
}

/// `given` in the order of `targets`, with each pair under the Float64Rule.
std::vector<Tensor> paired_with(const TensorGroup& targets, const TensorGroup& given,
                                std::string_view caller) {
  std::vector<Tensor> tensors = given.in_order_of(targets, caller);
  for (size_t i = 0; i < std::min(tensors.size(), targets.tensors.size()); ++i) {
    Tensor target = targets.tensors[i];
    const Float64Rule rule(target, tensors[i]);
  }
  return tensors;
}

void set_rate(OptimizerObject& self, nb::typed<nb::handle, Operand> rate) {
  if (const Tensor* tensor = tensor_in(rate))
    self.optimizer->set_learning_rate(*tensor);
  else
    self.optimizer->set_learning_rate(static_cast<double>(nb::float_(nb::handle(rate))));
}

void bind_optimizer_base(nb::module_& module) {
  using Self = OptimizerObject&;
  nb::class_<OptimizerObject>(
      module, "Optimizer", nb::is_weak_referenceable(),
      "Updates parameters in place. Make it after any Module.to(), and outside compile(). A subclass "
      "defines\n"
      "update(gradients), which gets a list, and writes the parameters with assign().")
      .def(
          "__init__",
          [](nb::pointer_and_handle<OptimizerObject> self, const WrittenGroup& parameters,
             double learning_rate) {
            if (!nb::hasattr(self.h, "update"))
              throw nb::type_error("a subclass of nn.Optimizer must define update()");
            new (self.p) OptimizerObject{
                parameters, std::make_shared<PythonRule>(self.h, parameters.tensors, learning_rate)};
          },
          "parameters"_a, "learning_rate"_a)
      .def(
          "parameters", [](Self self) { return self.parameters; },
          "The parameters: a dict if they were given as one, and otherwise a list.")
      .def(
          "step",
          [](Self self, const TensorGroup& gradients) {
            self.optimizer->step(paired_with(self.parameters, gradients, "step"));
          },
          "gradients"_a,
          "Updates the parameters, given their gradients: a list in their order, or a dict by name.")
      .def(
          "minimize",
          [](nb::pointer_and_handle<OptimizerObject> self, const Tensor& loss) {
            const TensorGroup& parameters = self.p->parameters;
            if (nb::inst_python_derived(self.h))  // which may have its own step()
              self.h.attr("step")(parameters.with(grad(loss, parameters.tensors)));
            else
              self.p->optimizer->minimize(loss);
          },
          "loss"_a, "Short for step(grad(loss, parameters())).")
      .def_prop_rw(
          "learning_rate", [](Self self) { return self.optimizer->learning_rate(); }, set_rate,
          "The learning rate. Assigning to it calls set_learning_rate().")
      .def("set_learning_rate", set_rate, "rate"_a,
           "Sets the learning rate, also of steps that are already compiled. Inside compile() it must be a "
           "tensor.")
      .def(
          "state", [](Self self) { return self.optimizer->state(); },
          "The learning rate, step count and moments, like PyTorch's state_dict(). They are not copies.")
      .def(
          "load_state", [](Self self, const NamedTensors& values) { self.optimizer->load_state(values); },
          "values"_a, "Copies tensors or arrays into state() in place.")
      .def(
          "add_moments",
          [](Self self, const std::string& name) { return python_rule(self).add_moments(name); }, "name"_a,
          "For a subclass: adds zeros for each parameter to state(), and returns them.")
      .def(
          "rate_tensor", [](Self self) { return python_rule(self).rate_tensor(); },
          "For a subclass: the learning rate as a float64 scalar.")
      .def(
          "step_tensor", [](Self self) { return python_rule(self).step_tensor(); },
          "For a subclass: the number of steps, this one included, as an int64 scalar.");
}

template <class Kind, class Options>
void bind_adam(nb::module_& module, const char* name, const char* doc) {
  const Options defaults;
  nb::class_<OptimizerOf<Kind>, OptimizerObject>(module, name, doc)
      .def(
          "__init__",
          [](OptimizerOf<Kind>* self, const WrittenGroup& parameters, double learning_rate, double beta1,
             double beta2, double epsilon, double weight_decay) {
            new (self)
                OptimizerOf<Kind>(parameters, Options{learning_rate, beta1, beta2, epsilon, weight_decay});
          },
          "parameters"_a, "learning_rate"_a = defaults.learning_rate, nb::kw_only(),
          "beta1"_a = defaults.beta1, "beta2"_a = defaults.beta2, "epsilon"_a = defaults.epsilon,
          "weight_decay"_a = defaults.weight_decay);
}

/// Binds a function that gives the kind of container that it gets.
void bind_clip(nb::module_& module, const std::string& name,
               std::vector<Tensor> (*clip)(const std::vector<Tensor>&, double), const char* doc) {
  const std::string signature = fmt::format("def {}(gradients: _Tensors, limit: float) -> _Tensors", name);
  module.def(
      name.c_str(),
      [clip](const TensorGroup& gradients, double limit) {
        return gradients.with(op(clip)(gradients.tensors, limit));
      },
      "gradients"_a, "limit"_a, nb::sig(signature.c_str()), doc);
}

}  // namespace

nn::Optimizer& optimizer_in(nb::handle object) {
  if (!nb::isinstance<OptimizerObject>(object)) refuse_type("an nn.Optimizer", object);
  return *nb::cast<OptimizerObject&>(object).optimizer;
}

nb::object optimizer_object(const std::shared_ptr<nn::Optimizer>& optimizer) {
  return nb::cast(OptimizerObject{{optimizer->parameters()}, optimizer});
}

void bind_optimizers(nb::module_& module) {
  bind_optimizer_base(module);
  const nn::SgdOptions sgd;
  nb::class_<OptimizerOf<nn::Sgd>, OptimizerObject>(module, "Sgd",
                                                    "Stochastic gradient descent, by PyTorch's rule.")
      .def(
          "__init__",
          [](OptimizerOf<nn::Sgd>* self, const WrittenGroup& parameters, double learning_rate,
             double momentum, bool nesterov, double weight_decay) {
            new (self) OptimizerOf<nn::Sgd>(parameters,
                                            nn::SgdOptions{learning_rate, momentum, nesterov, weight_decay});
          },
          "parameters"_a, "learning_rate"_a = sgd.learning_rate, nb::kw_only(), "momentum"_a = sgd.momentum,
          "nesterov"_a = sgd.nesterov, "weight_decay"_a = sgd.weight_decay);
  bind_adam<nn::Adam, nn::AdamOptions>(module, "Adam",
                                       "Adam. `weight_decay` times each weight is added to its gradient.");
  bind_adam<nn::AdamW, nn::AdamWOptions>(
      module, "AdamW", "Adam whose steps also multiply the weights by 1 - learning_rate * weight_decay.");
  const nn::RmsPropOptions rms;
  nb::class_<OptimizerOf<nn::RmsProp>, OptimizerObject>(module, "RmsProp", "RMSProp, by PyTorch's rule.")
      .def(
          "__init__",
          [](OptimizerOf<nn::RmsProp>* self, const WrittenGroup& parameters, double learning_rate,
             double alpha, double epsilon, double weight_decay, double momentum) {
            new (self) OptimizerOf<nn::RmsProp>(
                parameters, nn::RmsPropOptions{learning_rate, alpha, epsilon, weight_decay, momentum});
          },
          "parameters"_a, "learning_rate"_a = rms.learning_rate, nb::kw_only(), "alpha"_a = rms.alpha,
          "epsilon"_a = rms.epsilon, "weight_decay"_a = rms.weight_decay, "momentum"_a = rms.momentum);
  module.def(
      "data_parallel",
      [](nb::pointer_and_handle<OptimizerObject> optimizer) {
        optimizer.p->optimizer->make_data_parallel();
        return nb::borrow(optimizer.h);
      },
      "optimizer"_a, nb::sig("def data_parallel(optimizer: _Optimizer) -> _Optimizer"),
      "Makes `optimizer` average its gradients over all ranks, and returns it. It calls join_ranks(), and\n"
      "broadcasts rank 0's parameters and state().");

  module.def(
      "global_norm", [](const TensorGroup& tensors) { return op(nn::global_norm)(tensors.tensors); },
      "tensors"_a, "The Euclidean norm of all the tensors of a list or a dict together.");
  bind_clip(module, "clip_by_norm", nn::clip_by_norm,
            "The list or dict of gradients, scaled down together if their global_norm() is above `limit`.");
  bind_clip(module, "clip_by_value", nn::clip_by_value,
            "The list or dict of gradients, with each element clamped to [-limit, limit].");
  module.def(
      "polyak_update",
      [](const WrittenGroup& targets, const TensorGroup& sources, double tau) {
        nn::polyak_update(targets.tensors, sources.in_order_of(targets, "polyak_update"), tau);
      },
      "targets"_a, "sources"_a, "tau"_a,
      "Soft update of a target network, in place: target = (1 - tau) * target + tau * source.");
}

}  // namespace tachy::python
