#include <cmath>
#include <limits>

#include <tachy/core/ops.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/experiment/detail/state.h>
#include <tachy/rl/detail/streams.h>
#include <tachy/rl/policy.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

constexpr const char* kSquashedGaussian = "squashed_gaussian";

const Tensor& first_weight(const nn::Mlp& network) { return network.layers().at(0).weight(); }

std::unique_ptr<Policy> policy_from(const TensorFile& file, uint64_t seed, Device device) {
  using experiment::detail::metadata_of;
  if (const std::string& kind = metadata_of(file, "policy"); kind != kSquashedGaussian) {
    refuse("its policy is of the unknown kind '{}'", kind);
  }
  if (const std::string name = experiment::detail::first_not_finite(file.tensors); !name.empty()) {
    refuse("'{}' holds NaN or infinity", name);
  }
  const NamedTensors weights = under_prefix("actor.", file.tensors);
  std::vector<int64_t> sizes{experiment::detail::tensor_in(weights, "layers.0.weight").size(1)};
  for (std::string name; weights.contains(name = fmt::format("layers.{}.weight", sizes.size() - 1));) {
    sizes.push_back(weights.at(name).size(0));
  }
  nn::Mlp network(sizes, nn::parse_activation(metadata_of(file, "activation")), Rng(0, device));
  network.load_state(weights);
  const auto bound = [&](const char* name) {
    return experiment::detail::tensor_in(file.tensors, name).to_vector<float>();
  };
  return std::make_unique<SquashedGaussianPolicy>(
      std::move(network), Space::box(bound("action_low"), bound("action_high")), seed);
}

}  // namespace

Policy::Policy(int64_t observation_size, Space actions, Device device)
    : actions_(std::move(actions)),
      observation_(zeros({observation_size}, DType::float32, device)),
      greedy_([this] { return act(observation_, true); }),
      sampled_([this] { return act(observation_, false); }) {}

void Policy::predict(std::span<const float> observation, std::span<float> action, bool greedy) const {
  if (std::ssize(observation) != observation_size() || std::ssize(action) != actions_.size()) {
    refuse("predict: the observation and action must have sizes {} and {}, not {} and {}", observation_size(),
           actions_.size(), observation.size(), action.size());
  }
  observation_.copy_from(observation);
  (greedy ? greedy_ : sampled_)().copy_to(action);
}

ActionScale::ActionScale(const Space& actions, std::string_view user, Device device)
    : low_(Tensor::from(actions.low()).to(device)), high_(Tensor::from(actions.high()).to(device)) {
  if (actions.is_discrete())
    refuse("{} needs continuous actions, and the environment's are {}", user, to_string(actions));
  for (int64_t i = 0; i < actions.size(); ++i) {
    const float low = actions.low()[i];
    const float high = actions.high()[i];
    if (std::max(std::abs(low), std::abs(high)) < std::numeric_limits<float>::max()) continue;
    refuse("{} needs bounded actions, but dimension {} runs from {} to {}; give it finite bounds", user, i,
           low, high);
  }
}

Tensor ActionScale::operator()(const Tensor& unit) const {
  return clamp(0.5 * (1 - unit) * low_ + 0.5 * (1 + unit) * high_, low_, high_);
}

SquashedGaussianPolicy::SquashedGaussianPolicy(nn::Mlp network, const Space& actions, uint64_t seed)
    : Policy(first_weight(network).size(1), actions, first_weight(network).device()),
      network_(std::move(network)),
      scale_(actions, "a squashed Gaussian policy", first_weight(network_).device()),
      rng_(detail::seed_for(detail::Stream::predictions, seed), first_weight(network_).device()) {
  if (const int64_t outputs = network_.layers().back().weight().size(0); outputs != 2 * actions.size()) {
    refuse("a squashed Gaussian policy needs {} outputs for {} actions, not {}", 2 * actions.size(),
           actions.size(), outputs);
  }
}

nn::SquashedNormal SquashedGaussianPolicy::distribution(const Tensor& observations) const {
  const std::vector<Tensor> halves =
      split(network_(observations), {action_space().size(), action_space().size()}, -1);
  return nn::SquashedNormal(nn::Normal::with_log_stddev(halves[0], clamp(halves[1], -20, 2)));
}

Tensor SquashedGaussianPolicy::act(const Tensor& observations, bool greedy) const {
  const nn::SquashedNormal actions = distribution(observations);
  return scale_(greedy ? actions.median() : actions.sample(rng_).value);
}

TensorFile SquashedGaussianPolicy::model() const {
  TensorFile file{
      with_prefix("actor.", network_.state()),
      {{"policy", kSquashedGaussian}, {"activation", std::string(to_string(network_.activation()))}}};
  file.tensors["action_low"] = scale_.low();
  file.tensors["action_high"] = scale_.high();
  return file;
}

std::unique_ptr<Policy> load_policy(const std::filesystem::path& path, uint64_t seed, Device device) {
  synchronize(device);  // throws if there is none
  const std::filesystem::path file = experiment::detail::model_path(path);
  const TensorFile model = experiment::detail::read_model(file);
  try {
    return policy_from(model, seed, device);
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", file.string(), error.what());
  }
}

}  // namespace tachy::rl
