// A policy's greedy act() as C, on flat arrays of floats.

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

/// The row that the policy takes, for the elements of a Gymnasium observation's arrays, one after the other.
Tensor encoded_observation(const std::vector<SpacePart>& parts, const Tensor& elements) {
  if (parts.empty()) return elements;
  std::vector<Tensor> pieces;
  int64_t next = 0;
  const auto read = [&](int64_t count) {
    next += count;
    return slice(elements, 0, next - count, next);
  };
  for (const SpacePart& part : parts) {
    if (part.counts.empty()) pieces.push_back(read(Shape(part.shape).numel()));
    for (size_t i = 0; i < part.counts.size(); ++i) {
      const Tensor choice = read(1) - part.starts[i];
      // The network makes a lone Discrete one-hot itself.
      pieces.push_back(
          part.is_whole && part.shape.empty() ? choice : choice == arange(part.counts[i], DType::float32));
    }
  }
  return concatenate(pieces).to(DType::float32);
}

Tensor decoded_action(const std::vector<SpacePart>& parts, const Tensor& row) {
  if (parts.empty() || parts[0].dtype.starts_with("float")) return row;
  return parts[0].starts.empty() ? round(row) : row + parts[0].starts[0];
}

std::unique_ptr<tachy::detail::ExportedFile> policy_as_c(const Policy& policy,
                                                         const std::filesystem::path& path,
                                                         const std::map<std::string, std::string>& stored) {
  const ExportOptions options{{"observation"}, {"action"}, detail::exported_metadata(policy, stored)};
  const std::vector inputs = detail::space_parts(options.metadata, "observation_parts");
  const std::vector outputs = detail::space_parts(options.metadata, "action_parts");
  int64_t size = inputs.empty() ? policy.observation_size() : 0;
  for (const SpacePart& part : inputs) size += Shape(part.shape).numel();
  const auto act = [&](const Tensor& observation) {
    return decoded_action(
        outputs, detail::greedy_actions(policy, unsqueeze(encoded_observation(inputs, observation), 0))[0]);
  };
  return tachy::detail::c_source(act, {zeros({size})}, path, options, "act");
}

}  // namespace

void export_c(const Policy& policy, const std::filesystem::path& path,
              const std::map<std::string, std::string>& metadata) {
  experiment::detail::save_export(*policy_as_c(policy, path, metadata), path);
}

void export_c(const std::filesystem::path& model, const std::filesystem::path& path) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const auto stored = experiment::detail::read_model(file).metadata;
  experiment::detail::save_export(*policy_as_c(*load_policy(file), path, stored), path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::rl
