#pragma once

#include <tachy/rl/policy.h>

// An agent's model.safetensors; docs/command-line.md describes it.
namespace tachy::rl::detail {

// The values of the metadata "policy".
inline constexpr const char* kSquashedGaussian = "squashed_gaussian";
inline constexpr const char* kDeterministic = "deterministic";
inline constexpr const char* kGreedy = "greedy";
inline constexpr const char* kGaussian = "gaussian";
inline constexpr const char* kCategorical = "categorical";
/// One that only a PolicyMaker can load. The metadata "outputs" has the number of its network's outputs.
inline constexpr const char* kCustomPolicy = "custom";

// A normaliser's clipping range and epsilon. Both are Stable-Baselines3's.
inline constexpr float kNormalizerLimit = 10;
inline constexpr double kNormalizerEpsilon = 1e-8;

using PolicyMaker = std::function<std::unique_ptr<NetworkPolicy>(
    const Network& body, const Space& actions, uint64_t seed, const Normalizer& normalizer)>;

/// A policy's tensors, with its architecture in the metadata.
TensorFile model_file(const std::string& kind, const NetworkPolicy& policy, const Normalizer& normalizer);
/// load_policy() of a file that has been read. `source` names it in errors.
std::unique_ptr<NetworkPolicy> policy_of_model(const TensorFile& model, const std::filesystem::path& source,
                                               uint64_t seed, Device device, const NetworkMaker& actor = {},
                                               const EncoderMaker& encoder = {}, const PolicyMaker& own = {});

}  // namespace tachy::rl::detail
