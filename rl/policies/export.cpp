#include <nlohmann/json.hpp>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/rl/policies/export.h>

namespace tachy::rl::detail {
namespace {

using tachy::detail::refuse;

/// The name of an input: its path of keys and indices, joined by dots, as in "arm.angle" and "observation.0".
std::string input_name(const nlohmann::json& path) {
  std::string name;
  for (const nlohmann::json& key : path) {
    if (name.empty() && !key.is_string()) name = "observation";
    name += (name.empty() ? "" : ".") + (key.is_string() ? key.get<std::string>() : key.dump());
  }
  return name.empty() ? "observation" : name;
}

}  // namespace

Tensor greedy_actions(const Policy& policy, const Tensor& observations) {
  return reshape(policy.act(observations, true).to(DType::float32),
                 {observations.size(0), policy.action_space().size()});
}

std::map<std::string, std::string> exported_metadata(const Policy& policy,
                                                     std::map<std::string, std::string> stored) {
  TensorFile model = policy.model();
  model.metadata.merge(stored);
  return experiment::detail::exported_metadata(model);
}

std::vector<SpacePart> space_parts(const std::map<std::string, std::string>& metadata,
                                   const std::string& key) {
  std::vector<SpacePart> parts;
  if (!metadata.contains(key)) return parts;
  try {
    for (const nlohmann::json& fields : nlohmann::json::parse(metadata.at(key))) {
      SpacePart& part = parts.emplace_back();
      part.name = input_name(fields.at("path"));
      part.is_whole = fields.at("path").empty();
      fields.at("shape").get_to(part.shape);
      fields.at("dtype").get_to(part.dtype);
      fields.at("counts").get_to(part.counts);
      fields.at("starts").get_to(part.starts);
      if (part.starts.size() != part.counts.size())
        refuse("cannot export the policy: its {} are damaged", key);
      const auto bound = [&](const char* name) {
        return part.dtype.starts_with("float") ? Tensor::from(fields.at(name).get<std::vector<double>>())
                                               : Tensor::from(fields.at(name).get<std::vector<int64_t>>());
      };
      if (!fields.contains("low")) continue;
      part.low = bound("low");
      part.high = bound("high");
    }
  } catch (const nlohmann::json::exception& error) {
    refuse("cannot export the policy: its {} are damaged: {}", key, error.what());
  }
  return parts;
}

}  // namespace tachy::rl::detail
