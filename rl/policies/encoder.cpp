#include <map>
#include <mutex>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/rl/policies/backbone.h>
#include <tachy/rl/policies/image_encoders.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

constexpr std::array kBuiltInEncoders{"auto", "mlp", "nature-cnn", "impala"};

struct Encoders {
  std::mutex mutex;
  std::map<std::string, EncoderMaker> by_name;
};

Encoders& encoders() {
  static Encoders instance;
  return instance;
}

EncoderMaker registered_encoder(const std::string& name) {
  const std::lock_guard lock(encoders().mutex);
  if (encoders().by_name.contains(name)) return encoders().by_name.at(name);
  if (name == detail::kCustomEncoder)
    refuse("its encoder is one of your own; give the function that makes it");
  std::vector<std::string> names(kBuiltInEncoders.begin(), kBuiltInEncoders.end());
  for (const auto& [known, maker] : encoders().by_name) names.push_back(known);
  tachy::detail::refuse_name("encoder", name, names);
}

Tensor preprocess_leaf(const Space& leaf, const Tensor& rows) {
  if (leaf.is_discrete()) return one_hot(flatten(rows).to(DType::int64), leaf.count());
  if (leaf.kind() == Space::Kind::multi_discrete) {
    std::vector<Tensor> parts = unbind(rows.to(DType::int64), 1);
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = one_hot(parts[i], leaf.counts()[i]);
    return concatenate(parts, 1);
  }
  Shape shape(leaf.shape());
  shape.insert(0, rows.size(0));
  // Converted in its own shape, an image can take the layout of a convolution in the same pass.
  const Tensor values =
      is_floating(rows.dtype()) ? reshape(rows, shape) : reshape(rows, shape).to(DType::float32);
  return leaf.kind() == Space::Kind::bytes ? values / leaf.high()[0] : values;
}

}  // namespace

Tensor Encoder::joined(const std::vector<Tensor>& leaves) {
  if (leaves.size() == 1) return leaves.front();
  std::vector<Tensor> flat = leaves;
  for (Tensor& leaf : flat) leaf = flatten(leaf, 1);
  return concatenate(flat, 1);
}

NamedTensors Encoder::by_name(const Space& observations, const std::vector<Tensor>& leaves) {
  NamedTensors named;
  for (const Space::Leaf& leaf : observations.leaves()) named.emplace(leaf.name, leaves.at(named.size()));
  return named;
}

void register_encoder(const std::string& name, EncoderMaker maker) {
  if (!maker) refuse("register_encoder: the maker of '{}' is empty", name);
  const std::lock_guard lock(encoders().mutex);
  if (name.empty() || name == detail::kCustomEncoder || std::ranges::count(kBuiltInEncoders, name) > 0 ||
      !encoders().by_name.emplace(name, std::move(maker)).second)
    refuse("register_encoder: the name '{}' is empty or taken", name);
}

std::vector<Tensor> preprocess(const Space& space, const Tensor& rows) {
  if (rows.rank() == 0 || rows.size(-1) < space.size())
    refuse("observations of shape {} do not fit {}", to_string(rows.shape()), to_string(space));
  const Tensor matrix = reshape(rows, {rows.numel() / rows.size(-1), rows.size(-1)});
  std::vector<Tensor> leaves;
  for (const auto& [name, offset, leaf] : space.leaves()) {
    const bool is_whole = leaf.size() == matrix.size(1);
    leaves.push_back(
        preprocess_leaf(leaf, is_whole ? matrix : slice(matrix, 1, offset, offset + leaf.size())));
  }
  return leaves;
}

bool detail::is_built_in_encoder(const std::string& name) {
  return std::ranges::count(kBuiltInEncoders, name) > 0;
}

std::optional<Encoder> detail::make_encoder(const Space& observations, const BackboneOptions& options,
                                            const EncoderMaker& own, const Rng& rng) {
  if (own) return own(observations, rng);
  if (is_built_in_encoder(options.encoder)) return image_encoder(observations, options, rng);
  return registered_encoder(options.encoder)(observations, rng);
}

}  // namespace tachy::rl
