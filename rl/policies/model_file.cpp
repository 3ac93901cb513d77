#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/policies/action_bounds.h>
#include <tachy/rl/policies/model_file.h>

namespace tachy::rl {
namespace {

using experiment::detail::metadata_of;
using experiment::detail::tensor_in;
using tachy::detail::refuse;

NetworkSpec spec_in(const TensorFile& file, int64_t outputs) {
  if (const auto shape = file.tensors.find("observation_shape"); shape != file.tensors.end())
    return {Shape(shape->second.to_vector<int64_t>()), 0, outputs, file.metadata.contains("one_hot")};
  return {{tensor_in(file.tensors, "actor.layers.0.weight").size(1)}, 0, outputs};
}

NetworkMaker mlp_in(const TensorFile& file) {
  if (!file.metadata.contains("activation"))
    refuse("its actor is a network of your own; give load_policy() its maker");
  std::vector<int64_t> widths;
  for (int layer = 1; file.tensors.contains(fmt::format("actor.layers.{}.weight", layer)); ++layer)
    widths.push_back(tensor_in(file.tensors, fmt::format("actor.layers.{}.weight", layer - 1)).size(0));
  return mlp_maker(widths, nn::parse_activation(file.metadata.at("activation")));
}

std::unique_ptr<NetworkPolicy> policy_from(const TensorFile& file, uint64_t seed, Device device,
                                           const NetworkMaker& own) {
  using namespace detail;
  const std::string& kind = metadata_of(file, "policy");
  if (kind != kSquashedGaussian && kind != kDeterministic && kind != kGreedy && kind != kGaussian &&
      kind != kCategorical)
    refuse("its policy is of the unknown kind '{}'", kind);
  if (const std::string name = experiment::detail::first_not_finite(file.tensors); !name.empty())
    refuse("'{}' holds NaN or infinity", name);
  const Space actions = actions_in(file.tensors, kind == kGreedy || kind == kCategorical);
  const NetworkSpec spec = spec_in(file, outputs_for(kind, actions));
  const Network body =
      make_network(own && !file.metadata.contains("activation") ? own : mlp_in(file), spec, Rng(0, device));
  const NamedTensors statistics = under_prefix("obs_normalizer.", file.tensors);
  const Normalizer normalizer = statistics.empty() ? Normalizer() : Normalizer(spec.observation.numel());
  normalizer.load_state(statistics);

  std::unique_ptr<NetworkPolicy> policy;
  if (kind == kSquashedGaussian)
    policy = std::make_unique<SquashedGaussianPolicy>(body, actions, seed, normalizer);
  if (kind == kDeterministic) policy = std::make_unique<DeterministicPolicy>(body, actions, normalizer);
  if (kind == kGreedy) policy = std::make_unique<GreedyPolicy>(body, actions, seed, normalizer);
  if (!policy) policy = std::make_unique<StochasticPolicy>(body, actions, 0, seed, normalizer);
  assign_all(policy->state(), under_prefix("actor.", file.tensors));
  return policy;
}

}  // namespace

TensorFile detail::model_file(const std::string& kind, const NetworkPolicy& policy,
                              const Normalizer& normalizer) {
  TensorFile file{with_prefix("actor.", policy.state()), {{"policy", kind}}};
  file.tensors.merge(with_prefix("obs_normalizer.", normalizer.state()));
  file.tensors.merge(action_bounds(policy.action_space()));
  const NetworkSpec& spec = policy.body().spec();
  const auto* mlp = dynamic_cast<const nn::Mlp*>(&policy.body().module());
  if (mlp != nullptr) file.metadata["activation"] = to_string(mlp->activation());
  if (mlp == nullptr || spec.is_one_hot)
    file.tensors["observation_shape"] =
        Tensor::from(std::vector(spec.observation.begin(), spec.observation.end()));
  if (spec.is_one_hot) file.metadata["one_hot"] = "true";
  return file;
}

std::unique_ptr<NetworkPolicy> detail::policy_of_model(const TensorFile& model,
                                                       const std::filesystem::path& source, uint64_t seed,
                                                       Device device, const NetworkMaker& actor) {
  synchronize(device);  // throws if there is none
  try {
    return policy_from(model, seed, device, actor);
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", source.string(), error.what());
  }
}

std::unique_ptr<Policy> load_policy(const std::filesystem::path& path, uint64_t seed, Device device,
                                    const NetworkMaker& actor) {
  const std::filesystem::path file = experiment::detail::model_path(path);
  return detail::policy_of_model(experiment::detail::read_model(file), file, seed, device, actor);
}

}  // namespace tachy::rl
