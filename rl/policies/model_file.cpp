#include <fmt/ranges.h>

#include <tachy/experiment/options.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/policies/action_bounds.h>
#include <tachy/rl/policies/backbone.h>
#include <tachy/rl/policies/mlp_head.h>
#include <tachy/rl/policies/model_file.h>
#include <tachy/rl/policies/space_metadata.h>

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

/// Adds the options that differ from their defaults to the metadata, with `prefix` before their names.
template <class Options>
void describe(Options options, const std::string& prefix, TensorFile& file) {
  Options defaults;
  const experiment::Settings usual = experiment::OptionSet::of(defaults).settings();
  for (const auto& [name, value] : experiment::OptionSet::of(options).settings()) {
    if (value != usual.at(name)) file.metadata[prefix + name] = value.text();
  }
}

/// The inverse of describe().
template <class Options>
Options described(const TensorFile& file, const std::string& prefix) {
  Options options;
  const auto set = experiment::OptionSet::of(options);
  for (const auto& [name, value] : set.settings()) {
    if (file.metadata.contains(prefix + name)) set.set({{name, file.metadata.at(prefix + name)}});
  }
  return options;
}

/// A box and a discrete space need no more than the shape of the observations or the bounds of the actions.
bool needs_description(const Space& space) {
  return space.kind() != Space::Kind::box && !space.is_discrete();
}

Space observations_in(const TensorFile& file) {
  if (file.metadata.contains("observation_space"))
    return detail::space_from_json(file.metadata.at("observation_space"));
  const std::vector<int64_t> shape = sizes_in(file, "observation_shape");
  return file.metadata.contains("one_hot") ? Space::discrete(Shape(shape).numel())
                                           : detail::unbounded_box(shape);
}

Space action_space_in(const TensorFile& file, const std::string& kind) {
  const bool is_described = file.metadata.contains("action_space");
  const Space plain = detail::actions_in(
      file.tensors, !is_described && (kind == detail::kGreedy || kind == detail::kCategorical));
  return is_described ? detail::space_from_json(file.metadata.at("action_space"), plain.low(), plain.high())
                      : plain;
}

int64_t outputs_in(const TensorFile& file, const std::string& kind, const Space& actions) {
  if (kind == detail::kSquashedGaussian) return 2 * actions.size();
  if (kind != detail::kGreedy)
    return StochasticPolicy::outputs_for(actions, described<MlpOptions>(file, "").use_sde);
  const experiment::OptionValue quantiles(
      file.metadata.contains("n_quantiles") ? file.metadata.at("n_quantiles") : "1");
  return GreedyPolicy::count_actions(actions, "its policy") *
         quantiles.as<int64_t>("n_quantiles", experiment::Range::from(1, 1 << 24));
}

NetworkMaker maker_in(const TensorFile& file, const std::string& prefix, const NetworkMaker& custom) {
  const std::string& type = metadata_of(file, "network");
  if (type == "custom" && !custom) refuse("its actor is a network of your own; give load_policy() its maker");
  if (type == "custom") return custom;
  if (type != "mlp") refuse("its network is of the unknown type '{}'", type);
  for (const char* key : {"net_arch", "activation"}) metadata_of(file, key);
  const auto options = described<MlpOptions>(file, "");
  // The hidden layers are checked before any is allocated, since edited metadata may ask for any size.
  NamedTensors weights = under_prefix(prefix, file.tensors);
  return [=](const NetworkSpec& spec, const Rng& rng) {
    const std::vector<int64_t>& widths = options.net_arch;
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string name = fmt::format("layers.{}.weight", i);
      const Shape wanted(widths[i], i > 0 ? widths[i - 1] : spec.inputs());
      if (const Shape& found = tensor_in(weights, name).shape(); found != wanted) {
        refuse("'{}{}' has shape {}, and the metadata describes {}", prefix, name, to_string(found),
               to_string(wanted));
      }
    }
    return mlp_maker(options)(spec, rng);
  };
}

std::unique_ptr<NetworkPolicy> policy_from(const TensorFile& file, uint64_t seed, Device device,
                                           const NetworkMaker& actor, const EncoderMaker& encoder) {
  using namespace detail;
  const std::string& kind = metadata_of(file, "policy");
  if (kind != kSquashedGaussian && kind != kDeterministic && kind != kGreedy && kind != kGaussian &&
      kind != kCategorical)
    refuse("its policy is of the unknown kind '{}'", kind);
  if (const std::string name = experiment::detail::first_not_finite(file.tensors); !name.empty())
    refuse("'{}' holds NaN or infinity", name);
  const Space actions = action_space_in(file, kind);
  const Rng rng(0, device);
  Backbone backbone(observations_in(file), file.metadata.contains("action_masks") ? actions.mask_size() : 0);
  const auto options = described<BackboneOptions>(file, "backbone.");
  if (encoder && is_built_in_encoder(options.encoder))
    refuse("its encoder is the built-in '{}', so it takes none of your own", options.encoder);
  backbone.add_encoder(options, encoder, rng);
  backbone.add_core(0, rng);
  const NetworkMaker maker =
      maker_in(file, backbone.encoder || backbone.core ? "actor.head." : "actor.", actor);
  const Network body = make_network(maker, {.outputs = outputs_in(file, kind, actions)}, rng, backbone);
  const NamedTensors statistics = under_prefix("obs_normalizer.", file.tensors);
  const Normalizer normalizer =
      statistics.empty() ? Normalizer() : Normalizer(backbone.observations, backbone.observations.size());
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
  const Space& observations = policy.observation_space();
  file.metadata["observation_shape"] = fmt::format(
      "{}", fmt::join(observations.is_discrete() ? observations.counts() : observations.shape(), ","));
  if (observations.is_discrete()) file.metadata["one_hot"] = "true";
  if (needs_description(observations)) file.metadata["observation_space"] = space_to_json(observations);
  if (needs_description(policy.action_space()))
    file.metadata["action_space"] = space_to_json(policy.action_space());
  if (policy.uses_masks()) file.metadata["action_masks"] = "true";
  const Backbone& backbone = policy.body().backbone();
  if (backbone.encoder || backbone.core) describe(backbone.options, "backbone.", file);
  const std::optional<MlpOptions> mlp = options_of(policy.body().head());
  file.metadata["network"] = mlp ? "mlp" : "custom";
  if (!mlp) return file;
  describe(*mlp, "", file);
  file.metadata["net_arch"] = fmt::format("{}", fmt::join(mlp->net_arch, ","));
  file.metadata["activation"] = to_string(mlp->activation);
  return file;
}

std::unique_ptr<NetworkPolicy> detail::policy_of_model(const TensorFile& model,
                                                       const std::filesystem::path& source, uint64_t seed,
                                                       Device device, const NetworkMaker& actor,
                                                       const EncoderMaker& encoder) {
  synchronize(device);  // throws if the device is missing
  try {
    return policy_from(model, seed, device, actor, encoder);
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", source.string(), error.what());
  }
}

std::unique_ptr<Policy> load_policy(const std::filesystem::path& path, uint64_t seed, Device device,
                                    const NetworkMaker& actor, const EncoderMaker& encoder) {
  const std::filesystem::path file = experiment::detail::model_path(path);
  return detail::policy_of_model(experiment::detail::read_model(file), file, seed, device, actor, encoder);
}

}  // namespace tachy::rl
