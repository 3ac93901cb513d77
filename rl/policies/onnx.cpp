// Writes each policy's greedy act() as ONNX, op for op, so that the two round alike.

#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/onnx_graph.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/rl/onnx.h>
#include <tachy/rl/policies/model_file.h>
#include <tachy/rl/policies/onnx_spaces.h>

namespace tachy::rl {
namespace {

using experiment::detail::OnnxGraph;
using experiment::detail::refuse_to_export;
using tachy::detail::refuse;
using Value = OnnxGraph::Value;

/// The types must be exact, since a derived class may compute anything.
const Network& network_of(const Policy& policy) {
  const std::type_info& type = typeid(policy);
  if (type != typeid(SquashedGaussianPolicy) && type != typeid(DeterministicPolicy) &&
      type != typeid(GreedyPolicy) && type != typeid(StochasticPolicy))
    refuse_to_export("policy", type, "those of rl/policy.h");
  const Network& network = static_cast<const NetworkPolicy&>(policy).body();
  const nn::Module& module = network.module();
  if (typeid(module) != typeid(nn::Mlp)) refuse_to_export("network", typeid(module), "an nn::Mlp");
  return network;
}

Value normalized(OnnxGraph& g, const Value& x, const NamedTensors& statistics) {
  if (statistics.empty()) return x;
  const Value mean = g.constant("obs_normalizer.mean", statistics.at("mean"));
  const Value scale =
      g.constant("obs_normalizer.scale", 1 / sqrt(statistics.at("var") + detail::kNormalizerEpsilon));
  return g.node("Clip", {g.node("Mul", {g.node("Sub", {x, mean}), scale}),
                         g.number(-detail::kNormalizerLimit), g.number(detail::kNormalizerLimit)});
}

Value activated(OnnxGraph& g, const Value& x, nn::Activation activation) {
  switch (activation) {
    case nn::Activation::relu: return g.node("Relu", {x});
    case nn::Activation::tanh: return g.node("Tanh", {x});
    case nn::Activation::elu: return g.node("Elu", {x});
    case nn::Activation::leaky_relu: return g.node("LeakyRelu", {x}, {{"alpha", 0.01F}});
    case nn::Activation::sigmoid: return g.node("Sigmoid", {x});
    case nn::Activation::silu: return g.node("Mul", {x, g.node("Sigmoid", {x})});
    case nn::Activation::gelu: {
      const Value erf = g.node("Erf", {g.node("Mul", {x, g.number(std::numbers::sqrt2_v<float> / 2)})});
      return g.node("Mul", {g.node("Mul", {x, g.number(0.5)}), g.node("Add", {erf, g.number(1)})});
    }
  }
  refuse("export_onnx: there is no activation number {}", static_cast<int>(activation));
}

Value outputs_of(OnnxGraph& g, const Network& network, Value x) {
  if (network.spec().is_one_hot) x = detail::one_hot_rows(g, x, {network.spec().observation.numel()}, {0});
  const auto& mlp = static_cast<const nn::Mlp&>(network.module());
  for (size_t i = 0; i < mlp.layers().size(); ++i)
    x = g.linear(fmt::format("actor.layers.{}", i), i == 0 ? x : activated(g, x, mlp.activation()));
  return x;
}

/// Maps the network's outputs `y` to a continuous action within its bounds.
Value action_of(OnnxGraph& g, const std::string& kind, Value y, int64_t size) {
  const Value low = g.weight("action_low");
  const Value high = g.weight("action_high");
  if (kind == detail::kSquashedGaussian) {
    y = g.node("Slice", {y, g.integers({0}), g.integers({size}), g.integers({1})});
  }
  if (kind != detail::kGaussian) {
    const Value unit = g.node("Tanh", {y});
    const auto share = [&](const char* op, const Value& bound) {
      return g.node("Mul", {g.node("Mul", {g.node(op, {g.number(1), unit}), g.number(0.5)}), bound});
    };
    y = g.node("Add", {share("Sub", low), share("Add", high)});
  }
  return g.node("Min", {g.node("Max", {y, low}), high});  // Clip takes only one bound for all
}

OnnxGraph graph_of(const Policy& policy, const OnnxGraph::Metadata& metadata) {
  const Network& network = network_of(policy);
  const TensorFile model = policy.model();
  OnnxGraph g("policy", model.tensors);
  g.describe(model.metadata);
  g.describe(metadata);
  const Value observation = detail::add_observation_inputs(g, policy, metadata);
  const Value y =
      outputs_of(g, network, normalized(g, observation, under_prefix("obs_normalizer.", model.tensors)));
  const Space& actions = policy.action_space();
  detail::add_action_output(g, policy, metadata,
                            actions.is_discrete()
                                ? g.node("ArgMax", {y}, {{"axis", 1}, {"keepdims", 0}})
                                : action_of(g, model.metadata.at("policy"), y, actions.size()));
  return g;
}

}  // namespace

void export_onnx(const Policy& policy, const std::filesystem::path& path,
                 const std::map<std::string, std::string>& metadata) {
  graph_of(policy, metadata).save(path);
}

void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const OnnxGraph::Metadata stored = experiment::detail::read_model(file).metadata;
  if (stored.contains("network") && stored.at("network") == "custom")
    refuse("cannot export {} to ONNX: its actor is a network of your own, and only an nn::Mlp can be",
           file.string());
  graph_of(*load_policy(file), stored).save(path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::rl
