#include <algorithm>

#include <tachy/core/detail/map_to_vector.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/rl/policies/export.h>

namespace tachy::rl::detail {
namespace {

bool counts_from_zero(const SpacePart& part) {
  return std::ranges::count(part.starts, 0) == std::ssize(part.starts);
}

/// What the policy's row holds for the elements of an array, as in Codec.encode() of python/tachy/_spaces.py.
Tensor encoded_part(const SpacePart& part, const Tensor& elements) {
  const Tensor values =
      counts_from_zero(part) ? elements : elements.to(DType::int64) - Tensor::from(part.starts);
  if (!part.is_one_hot) return values.to(DType::float32);
  std::vector<Tensor> vectors;
  const std::vector<int64_t>& counts = part.counts;
  for (int64_t first = 0, end = 0; first < std::ssize(counts); first = end) {
    while (end < std::ssize(counts) && counts[end] == counts[first]) ++end;
    vectors.push_back(flatten(one_hot(slice(values, 1, first, end).to(DType::int64), counts[first]), 1));
  }
  return vectors.size() == 1 ? vectors.front() : concatenate(vectors, 1);
}

/// The elements of an array, from its part of the policy's row.
Tensor decoded_part(const SpacePart& part, const Tensor& values) {
  if (!counts_from_zero(part)) return values.to(DType::int64) + Tensor::from(part.starts);
  return part.counts.empty() && !part.dtype.starts_with("float") ? round(values) : values;
}

}  // namespace

ExportedPolicy::ExportedPolicy(const Policy& policy, std::map<std::string, std::string> stored)
    : policy_(policy) {
  TensorFile model = policy.model();
  model.metadata.merge(stored);
  metadata = experiment::detail::exported_metadata(model);
  observation = space_parts(policy.observation_space(), "observation", metadata);
  action = space_parts(policy.action_space(), "action", metadata);
  if (policy.uses_masks())
    further_inputs.push_back({"action_mask", {policy.action_space().mask_size()}, "bool"});
  if (policy.state_size() == 0) return;
  further_inputs.push_back({"state", {policy.state_size()}});
  further_inputs.push_back({"episode_start", {}, "bool"});
  further_outputs.push_back({"next_state", {policy.state_size()}});
}

std::vector<Tensor> ExportedPolicy::operator()(const std::vector<Tensor>& inputs) const {
  auto input = inputs.begin();
  const std::vector pieces = tachy::detail::map_to_vector(
      observation, [&](const SpacePart& part) { return encoded_part(part, *input++); });
  const Tensor rows = pieces.size() == 1 ? pieces.front() : concatenate(pieces, 1);
  const Tensor mask = policy_.uses_masks() ? (input++)->to(DType::float32) : Tensor();
  const Tensor state = policy_.state_size() > 0 ? where(input[1].to(DType::boolean), 0, input[0]) : Tensor();
  const Policy::Decision decision = policy_.decide(rows, mask, state, true);

  const Tensor actions =
      reshape(decision.action.to(DType::float32), {rows.size(0), policy_.action_space().size()});
  int64_t end = 0;
  std::vector outputs = tachy::detail::map_to_vector(action, [&](const SpacePart& part) {
    end += part.size();
    return decoded_part(part, action.size() == 1 ? actions : slice(actions, 1, end - part.size(), end));
  });
  if (state.defined()) outputs.push_back(reshape(decision.state.to(DType::float32), state.shape()));
  return outputs;
}

}  // namespace tachy::rl::detail
