#include <tachy/nn/distributions.h>

#include "float64_rule.h"
#include "nn.h"
#include "objects.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using nn::Categorical;
using nn::Normal;

struct SquashedNormalObject {
  explicit SquashedNormalObject(const Normal& normal) : squashed(normal), mean(normal.mean()) {}
  SquashedNormalObject(nn::SquashedNormal given, Tensor like)
      : squashed(std::move(given)), mean(std::move(like)) {}

  nn::SquashedNormal squashed;
  Tensor mean;
};

/// The Float64Rule for a method of a distribution, whose own tensors are of the kind of `own`.
class DistributionRule {
 public:
  DistributionRule(Tensor own, Tensor& argument) : own_(std::move(own)), rule_(own_, argument) {
    if (is_floating(argument.dtype()) && argument.dtype() > own_.dtype()) own_ = argument;
  }
  explicit DistributionRule(Tensor own) : own_(std::move(own)), rule_(own_) {}

  /// A distribution that was made of float64 arrays has computed in float64, whatever its argument was.
  Tensor operator()(const Tensor& result) const {
    return rule_.marked(result.dtype() == DType::float64 ? result.to(own_.dtype()) : result);
  }

 private:
  Tensor own_;
  Float64Rule rule_;
};

Normal make_normal(Tensor mean, Tensor spread, bool is_log) {
  const Float64Rule rule(mean, spread);
  Normal normal = is_log ? Normal::with_log_stddev(mean, spread) : Normal(mean, spread);
  rule.marked(std::vector{normal.mean(), normal.stddev(), normal.log_stddev()});
  return normal;
}

nb::object to_sample(const nn::SquashedNormal::Sample& sample, const DistributionRule& rule) {
  return nb::module_::import_("tachy.nn").attr("Sample")(rule(sample.value), rule(sample.log_prob));
}

void bind_normal(nb::module_& module) {
  nb::class_<Normal>(
      module, "Normal",
      "An independent normal distribution per element. For a vector, sum log_prob() or entropy() over\n"
      "its axis.")
      .def(
          "__init__",
          [](Normal* self, const Tensor& mean, const Tensor& stddev) {
            new (self) Normal(make_normal(mean, stddev, false));
          },
          "mean"_a, "stddev"_a, "`mean` and `stddev` broadcast together.")
      .def_static(
          "with_log_stddev",
          [](const Tensor& mean, const Tensor& log_stddev) { return make_normal(mean, log_stddev, true); },
          "mean"_a, "log_stddev"_a, "The distribution whose stddev is exp(log_stddev).")
      .def_prop_ro("mean", &Normal::mean, "The mean, in the shape of a sample.")
      .def_prop_ro("stddev", &Normal::stddev, "The standard deviation, in the shape of a sample.")
      .def_prop_ro("log_stddev", &Normal::log_stddev, "The logarithm of stddev.")
      .def(
          "sample",
          [](const Normal& self, const Rng& rng) { return DistributionRule(self.mean())(self.sample(rng)); },
          "rng"_a,
          "A reparameterised sample, like PyTorch's rsample(). For a score-function gradient, detach() it.")
      .def(
          "log_prob",
          [](const Normal& self, Tensor value) {
            const DistributionRule rule(self.mean(), value);
            return rule(self.log_prob(value));
          },
          "value"_a, "The log-density of each element.")
      .def(
          "entropy", [](const Normal& self) { return DistributionRule(self.stddev())(self.entropy()); },
          "The entropy of each element.");
}

void bind_squashed_normal(nb::module_& module) {
  using Self = const SquashedNormalObject&;
  nb::class_<SquashedNormalObject>(
      module, "SquashedNormal",
      "The tanh of a Normal, with log-probabilities that stay exact where tanh rounds to 1.")
      .def(nb::init<const Normal&>(), "normal"_a)
      .def_prop_ro(
          "median", [](Self self) { return DistributionRule(self.mean)(self.squashed.median()); },
          "The tanh of the mean: the deterministic action.")
      .def(
          "sample",
          [](Self self, const Rng& rng) {
            return to_sample(self.squashed.sample(rng), DistributionRule(self.mean));
          },
          "rng"_a, nb::sig("def sample(self, rng: Rng) -> tachy.nn.Sample"),
          "A reparameterised sample and its log-probability. Gradients flow through both.")
      .def(
          "from_noise",
          [](Self self, Tensor noise) {
            const DistributionRule rule(self.mean, noise);
            return to_sample(self.squashed.from_noise(noise), rule);
          },
          "noise"_a, nb::sig("def from_noise(self, noise: tachy.typing.TensorLike) -> tachy.nn.Sample"),
          "The sample for the given standard normal noise.")
      .def(
          "log_prob",
          [](Self self, Tensor value) {
            const DistributionRule rule(self.mean, value);
            return rule(self.squashed.log_prob(value));
          },
          "value"_a, "The log-density of each element. It is finite at 1 and -1 too.");
}

void bind_categorical(nb::module_& module) {
  using Self = const Categorical&;
  nb::class_<Categorical>(
      module, "Categorical",
      "A distribution over the categories on the last axis. Samples are int64, with the shape of\n"
      "the other axes.")
      .def(
          "__init__",
          [](Categorical* self, Tensor logits) {
            const Float64Rule rule(logits);
            rule.marked((new (self) Categorical(logits))->log_probs());
          },
          "logits"_a, "A logit of minus infinity masks its category.")
      .def_prop_ro("log_probs", &Categorical::log_probs, "The log-probability of each category.")
      .def_prop_ro(
          "probs", [](Self self) { return DistributionRule(self.log_probs())(self.probs()); },
          "The probability of each category.")
      .def_prop_ro("mode", &Categorical::mode, "The most probable category.")
      .def("sample", &Categorical::sample, "rng"_a, "A random category.")
      .def("quantile", &Categorical::quantile, "uniform"_a,
           "The inverse CDF: the category for a uniform number from [0, 1).")
      .def(
          "log_prob",
          [](Self self, const Tensor& choice) {
            return DistributionRule(self.log_probs())(self.log_prob(choice));
          },
          "choice"_a, "The log-probability of the chosen categories.")
      .def(
          "entropy", [](Self self) { return DistributionRule(self.log_probs())(self.entropy()); },
          "The entropy over the last axis.");
}

}  // namespace

nb::object squashed_normal_object(const nn::SquashedNormal& distribution, const Tensor& like) {
  return nb::cast(SquashedNormalObject(distribution, like));
}

void bind_distributions(nb::module_& module) {
  bind_normal(module);
  bind_squashed_normal(module);
  bind_categorical(module);
  module.def(
      "kl_divergence",
      [](const Normal& p, const Normal& q) {
        Tensor other = q.mean();
        return DistributionRule(p.mean(), other)(nn::kl_divergence(p, q));
      },
      "p"_a, "q"_a, "KL(p || q) for each element.");
  module.def(
      "kl_divergence",
      [](const Categorical& p, const Categorical& q) {
        Tensor other = q.log_probs();
        return DistributionRule(p.log_probs(), other)(nn::kl_divergence(p, q));
      },
      "p"_a, "q"_a, "KL(p || q), summed over the last axis.");
}

}  // namespace tachy::python
