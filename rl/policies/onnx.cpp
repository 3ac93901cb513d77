// A policy's greedy act(), traced between the conversions of its spaces.

#include <tachy/core/export/onnx/lowering.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/rl/onnx.h>
#include <tachy/rl/policies/export.h>
#include <tachy/rl/policies/onnx_spaces.h>

namespace tachy::rl {
namespace {

detail::OnnxGraph graph_of(const Policy& policy, const std::map<std::string, std::string>& metadata) {
  detail::OnnxGraph graph;
  graph.metadata = detail::exported_metadata(policy, metadata);
  const auto greedy = [&](const Tensor& observations) {
    return detail::greedy_actions(policy, observations);
  };
  const tachy::detail::OnnxFunction traced(greedy, {zeros({1, policy.observation_size()})});
  const detail::OnnxGraph::Size batch = traced.input_sizes(0).front();
  const detail::OnnxValue observations = detail::add_observation_inputs(graph, policy, batch);
  detail::add_action_output(graph, policy, batch, traced.apply(graph, {observations}).front());
  return graph;
}

}  // namespace

void export_onnx(const Policy& policy, const std::filesystem::path& path,
                 const std::map<std::string, std::string>& metadata) {
  experiment::detail::save_export(graph_of(policy, metadata), path);
}

void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const auto stored = experiment::detail::read_model(file).metadata;
  experiment::detail::save_export(graph_of(*load_policy(file), stored), path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::rl
