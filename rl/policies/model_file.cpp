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

using detail::Backbone;
using experiment::detail::metadata_of;
using experiment::detail::tensor_in;
using tachy::detail::refuse;

/// The limit on the numbers in an observation, where the network is the user's own.
constexpr int64_t kMostObserved = int64_t{1} << 27;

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

bool flag_in(const TensorFile& file, const std::string& key) {
  return file.metadata.contains(key) && experiment::OptionValue(file.metadata.at(key)).as<bool>(key);
}

/// Calls `read`, and names the metadata's `key` in its errors.
template <class Read>
Space space_at(std::string_view key, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    refuse("its {} is damaged: {}", key, error.what());
  }
}

// Edited metadata may ask for any size. So each size is held to the file's tensors before it is allocated.

void require_stored_shape(const TensorFile& file, const std::string& name, const Shape& wanted) {
  if (const Shape& found = tensor_in(file.tensors, name).shape(); found != wanted)
    refuse("'{}' has shape {}, and the metadata describes {}", name, to_string(found), to_string(wanted));
}

/// At least the size of an observation, with choices as one-hot vectors, that a built-in network with the
/// file's weights takes. A dense layer has a weight for each input, and a conv net gives its dense layer an
/// input for every 32 pixels or fewer.
int64_t most_inputs_in(const TensorFile& file) {
  int64_t weights = 0;
  double channels = 0;
  double convolved = 0;
  for (const auto& [name, tensor] : under_prefix("actor.", file.tensors)) {
    weights += tensor.numel();
    if (!name.starts_with("encoder.") || tensor.rank() < 2) continue;
    if (name.ends_with(".convs.0.weight")) channels = std::max<double>(channels, tensor.size(1));
    if (tensor.rank() == 2) convolved += static_cast<double>(tensor.size(1));
  }
  return weights + static_cast<int64_t>(std::min<double>(32 * channels * convolved, kMostObserved));
}

Space observations_in(const TensorFile& file, int64_t most) {
  const bool is_described = file.metadata.contains("observation_space");
  const std::vector<int64_t> shape =
      is_described ? std::vector<int64_t>() : sizes_in(file, "observation_shape");
  const bool is_one_hot = flag_in(file, "one_hot");
  return space_at(is_described ? "observation_space" : "observation_shape", [&] {
    if (!is_described) {
      const int64_t size = detail::numbers_in(shape, most);
      return is_one_hot ? Space::discrete(size) : detail::unbounded_box(shape);
    }
    Space space = detail::space_from_json(file.metadata.at("observation_space"), most);
    if (space.mask_size() > 2 * most)  // a binary number is one input
      refuse("{} choices are too many for the file's tensors", space.mask_size());
    return space;
  });
}

Space action_space_in(const TensorFile& file, const std::string& kind) {
  const bool is_described = file.metadata.contains("action_space");
  Space plain = detail::actions_in(
      file.tensors, !is_described && (kind == detail::kGreedy || kind == detail::kCategorical));
  if (!is_described) return plain;
  return space_at("action_space", [&] {
    return detail::space_from_json(file.metadata.at("action_space"), plain.size(), plain.low(), plain.high());
  });
}

/// Conv nets with a single feature are small, and show what the real ones would take.
void require_stored_encoder(const TensorFile& file, const Space& observations,
                            const BackboneOptions& options) {
  BackboneOptions narrow = options;
  narrow.features_dim = 1;
  const Encoder probe = detail::make_encoder(observations, narrow, {}, Rng(0)).value();
  for (const auto& [name, weight] : with_prefix("actor.encoder.", probe.module().state())) {
    Shape wanted = weight.shape();
    if (wanted.rank() < 2) continue;
    const Tensor& stored = tensor_in(file.tensors, name);
    if (wanted.rank() == 2 && wanted[0] == 1)
      wanted[0] = options.features_dim > 0 || stored.rank() == 0 ? options.features_dim : stored.size(0);
    require_stored_shape(file, name, wanted);
  }
}

void require_stored_core(const TensorFile& file, int64_t inputs, const BackboneOptions& options) {
  if (options.recurrent != "lstm" && options.recurrent != "gru") return;
  const int64_t width = options.lstm_hidden_size;
  const Shape& first = tensor_in(file.tensors, "actor.core.weight_hh_l0").shape();
  if (first[1] != width)
    refuse("its recurrent weights have shape {}, and backbone.lstm_hidden_size is {}", to_string(first),
           width);
  for (int64_t i = 0; i < options.n_lstm_layers; ++i) {
    const int64_t rows = (options.recurrent == "lstm" ? 4 : 3) * width;
    require_stored_shape(file, fmt::format("actor.core.weight_ih_l{}", i), {rows, i > 0 ? width : inputs});
    require_stored_shape(file, fmt::format("actor.core.weight_hh_l{}", i), {rows, width});
  }
}

Backbone backbone_in(const TensorFile& file, const Space& actions, const EncoderMaker& encoder,
                     const Rng& rng) {
  const auto options = described<BackboneOptions>(file, "backbone.");
  const bool is_built_in = detail::is_built_in_encoder(options.encoder);
  if (encoder && is_built_in)
    refuse("its encoder is the built-in '{}', so it takes none of your own", options.encoder);
  const bool uses_masks = flag_in(file, "action_masks");
  if (uses_masks && actions.mask_size() == 0)
    refuse("it has action_masks, and its actions are {}", to_string(actions));
  const bool is_known = is_built_in && metadata_of(file, "network") == "mlp";
  const Space observations = observations_in(file, is_known ? most_inputs_in(file) : kMostObserved);
  if (is_built_in && options.encoder != "mlp") require_stored_encoder(file, observations, options);
  Backbone backbone(observations, uses_masks ? actions.mask_size() : 0);
  backbone.add_encoder(options, encoder, rng);
  require_stored_core(file, backbone.encoded_shape.numel(), options);
  backbone.add_core(0, rng);
  return backbone;
}

int64_t outputs_in(const TensorFile& file, const std::string& kind, const Space& actions) {
  if (kind == detail::kCustomPolicy)
    return experiment::OptionValue(metadata_of(file, "outputs"))
        .as<int64_t>("outputs", experiment::Range::from(1, 1 << 24));
  if (kind == detail::kSquashedGaussian) return 2 * actions.size();
  if (kind != detail::kGreedy)
    return StochasticPolicy::outputs_for(actions, described<MlpOptions>(file, "").use_sde);
  const experiment::OptionValue quantiles(
      file.metadata.contains("n_quantiles") ? file.metadata.at("n_quantiles") : "1");
  return GreedyPolicy::count_actions(actions, "its policy") *
         quantiles.as<int64_t>("n_quantiles", experiment::Range::from(1, 1 << 24));
}

void require_known_network(const TensorFile& file, const NetworkMaker& custom) {
  const std::string& type = metadata_of(file, "network");
  if (type == "custom" && !custom && file.metadata.contains("actor"))
    refuse("its actor is made by {}, which is written in Python", file.metadata.at("actor"));
  if (type == "custom" && !custom) refuse("its actor is a network of your own; give load_policy() its maker");
  if (type != "custom" && type != "mlp") refuse("its network is of the unknown type '{}'", type);
}

/// The maker of the default head, whose tensors have `prefix`.
NetworkMaker mlp_in(const TensorFile& file, const std::string& prefix, int64_t inputs, int64_t outputs) {
  for (const char* key : {"net_arch", "activation"}) metadata_of(file, key);
  const auto options = described<MlpOptions>(file, "");
  std::vector<int64_t> widths = options.net_arch;
  widths.push_back(options.use_sde ? outputs / 2 : outputs);
  for (size_t i = 0; i < widths.size(); ++i) {
    require_stored_shape(file, fmt::format("{}layers.{}.weight", prefix, i),
                         {widths[i], i > 0 ? widths[i - 1] : inputs});
  }
  return mlp_maker(options);
}

std::unique_ptr<NetworkPolicy> policy_from(const TensorFile& file, uint64_t seed, Device device,
                                           const NetworkMaker& actor, const EncoderMaker& encoder,
                                           const detail::PolicyMaker& own) {
  using namespace detail;
  const std::string& kind = metadata_of(file, "policy");
  if (kind != kSquashedGaussian && kind != kDeterministic && kind != kGreedy && kind != kGaussian &&
      kind != kCategorical && (kind != kCustomPolicy || !own))
    refuse("its policy is of the unknown kind '{}'", kind);
  if (const std::string name = experiment::detail::first_not_finite(file.tensors); !name.empty())
    refuse("'{}' holds NaN or infinity", name);
  require_known_network(file, actor);
  const Space actions = action_space_in(file, kind);
  const Rng rng(0, device);
  const Backbone backbone = backbone_in(file, actions, encoder, rng);
  if (file.metadata.contains("observation_parts")) metadata_of(file, "action_parts");
  space_parts(backbone.observations, "observation", file.metadata);
  space_parts(actions, "action", file.metadata);
  const int64_t outputs = outputs_in(file, kind, actions);
  const NetworkMaker maker = metadata_of(file, "network") == "custom"
                                 ? actor
                                 : mlp_in(file, backbone.encoder || backbone.core ? "actor.head." : "actor.",
                                          backbone.output_shape().numel(), outputs);
  const Network body = make_network(maker, {.observation = {}, .outputs = outputs}, rng, backbone);
  const NamedTensors statistics = under_prefix("obs_normalizer.", file.tensors);
  const Normalizer normalizer =
      statistics.empty() ? Normalizer() : Normalizer(backbone.observations, backbone.observations.size());
  normalizer.load_state(statistics);

  std::unique_ptr<NetworkPolicy> policy;
  if (kind == kSquashedGaussian)
    policy = std::make_unique<SquashedGaussianPolicy>(body, actions, seed, normalizer);
  if (kind == kCustomPolicy) policy = own(body, actions, seed, normalizer);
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
  if (kind == kCustomPolicy) file.metadata["outputs"] = std::to_string(policy.body().spec().outputs);
  if (needs_description(policy.action_space()) || kind == kCustomPolicy)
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
                                                       const EncoderMaker& encoder, const PolicyMaker& own) {
  synchronize(device);  // throws if the device is missing
  try {
    return policy_from(model, seed, device, actor, encoder, own);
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
