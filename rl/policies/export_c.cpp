// A policy's greedy decision as C, on flat arrays.

#include <numeric>

#include <tachy/core/detail/map_to_vector.h>
#include <tachy/core/export/c/file.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/rl/export_c.h>
#include <tachy/rl/policies/export.h>

namespace tachy::rl {
namespace {

using detail::SpacePart;

/// The arrays of the observation lie one after the other in one parameter, as do those of the action.
std::unique_ptr<tachy::detail::ExportedFile> policy_as_c(const Policy& policy,
                                                         const std::filesystem::path& path,
                                                         const std::map<std::string, std::string>& stored) {
  const detail::ExportedPolicy exported(policy, stored);
  const std::vector sizes = tachy::detail::map_to_vector(exported.observation, &SpacePart::size);
  ExportOptions options{{"observation"}, {"action"}, exported.metadata};
  std::vector examples{zeros({std::reduce(sizes.begin(), sizes.end())})};
  for (const SpacePart& part : exported.further_inputs) {
    options.input_names.push_back(part.name);
    examples.push_back(zeros({part.size()}, part.dtype == "bool" ? DType::uint8 : DType::float32));
  }
  for (const SpacePart& part : exported.further_outputs) options.output_names.push_back(part.name);

  const auto act = [&](const std::vector<Tensor>& parameters) {
    std::vector<Tensor> inputs = split(unsqueeze(parameters[0], 0), sizes, 1);
    for (size_t i = 1; i < parameters.size(); ++i) inputs.push_back(unsqueeze(parameters[i], 0));
    std::vector<Tensor> outputs = exported(inputs);
    for (Tensor& output : outputs) output = output[0].to(DType::float32);
    const auto further = outputs.begin() + std::ssize(exported.action);
    if (exported.action.size() > 1) outputs[0] = concatenate(std::vector(outputs.begin(), further));
    outputs.erase(outputs.begin() + 1, further);
    return outputs;
  };
  return tachy::detail::c_source(act, examples, path, options, {.verb = "act", .has_size_macros = true});
}

}  // namespace

void export_c(const Policy& policy, const std::filesystem::path& path,
              const std::map<std::string, std::string>& metadata) {
  experiment::detail::save_export(*policy_as_c(policy, path, metadata), path);
}

void export_c(const std::filesystem::path& model, const std::filesystem::path& path, const Policy* loaded) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const auto stored = experiment::detail::read_model(file).metadata;
  experiment::detail::save_export(
      *policy_as_c(loaded != nullptr ? *loaded : *load_policy(file), path, stored), path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::rl
