#include <fmt/ranges.h>

#include <tachy/experiment/options.h>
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

/// A list of sizes in the metadata, such as "256,256".
std::vector<int64_t> sizes_in(const TensorFile& file, const std::string& key) {
  return experiment::OptionValue(metadata_of(file, key))
      .as<std::vector<int64_t>>(key, experiment::Range::at_least(1));
}

NetworkMaker maker_in(const TensorFile& file, const NetworkSpec& spec, const NetworkMaker& custom) {
  const std::string& type = metadata_of(file, "network");
  if (type == "custom" && !custom) refuse("its actor is a network of your own; give load_policy() its maker");
  if (type == "custom") return custom;
  if (type != "mlp") refuse("its network is of the unknown type '{}'", type);
  const std::vector<int64_t> widths = sizes_in(file, "net_arch");
  // Checked before any layer is allocated, since edited metadata may ask for any size.
  for (size_t i = 0; i <= widths.size(); ++i) {
    const std::string name = fmt::format("actor.layers.{}.weight", i);
    const Shape wanted(i < widths.size() ? widths[i] : spec.outputs, i > 0 ? widths[i - 1] : spec.inputs());
    if (const Shape& found = tensor_in(file.tensors, name).shape(); found != wanted)
      refuse("'{}' has shape {}, and the metadata describes {}", name, to_string(found), to_string(wanted));
  }
  return mlp_maker(widths, nn::parse_activation(metadata_of(file, "activation")));
}

std::unique_ptr<NetworkPolicy> policy_from(const TensorFile& file, uint64_t seed, Device device,
                                           const NetworkMaker& custom) {
  using namespace detail;
  const std::string& kind = metadata_of(file, "policy");
  if (kind != kSquashedGaussian && kind != kDeterministic && kind != kGreedy && kind != kGaussian &&
      kind != kCategorical)
    refuse("its policy is of the unknown kind '{}'", kind);
  if (const std::string name = experiment::detail::first_not_finite(file.tensors); !name.empty())
    refuse("'{}' holds NaN or infinity", name);
  const Space actions = actions_in(file.tensors, kind == kGreedy || kind == kCategorical);
  const NetworkSpec spec{sizes_in(file, "observation_shape"), 0, outputs_for(kind, actions),
                         file.metadata.contains("one_hot")};
  const Network body = make_network(maker_in(file, spec, custom), spec, Rng(0, device));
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
  file.metadata["observation_shape"] = fmt::format("{}", fmt::join(spec.observation, ","));
  if (spec.is_one_hot) file.metadata["one_hot"] = "true";
  const auto* mlp = dynamic_cast<const nn::Mlp*>(&policy.body().module());
  file.metadata["network"] = mlp != nullptr ? "mlp" : "custom";
  if (mlp == nullptr) return file;
  std::vector<int64_t> widths;
  for (size_t i = 1; i < mlp->layers().size(); ++i) widths.push_back(mlp->layers()[i].weight().size(1));
  file.metadata["net_arch"] = fmt::format("{}", fmt::join(widths, ","));
  file.metadata["activation"] = to_string(mlp->activation());
  return file;
}

std::unique_ptr<NetworkPolicy> detail::policy_of_model(const TensorFile& model,
                                                       const std::filesystem::path& source, uint64_t seed,
                                                       Device device, const NetworkMaker& actor) {
  synchronize(device);  // throws if the device is missing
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
