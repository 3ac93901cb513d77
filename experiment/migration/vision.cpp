#include <fmt/core.h>

#include <bit>

#include <tachy/core/random_stream.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/formats.h>

namespace tachy::experiment::detail {
namespace {

/// The metadata for the two built-in models of format 1; nothing for a user's network.
Metadata format_1_architecture(const NamedTensors& weights) {
  const auto size = [&](const std::string& name, int rank, int axis) {
    return weights.contains(name) && weights.at(name).rank() == rank ? weights.at(name).size(axis) : 0;
  };
  const int64_t channels = weights.at("input_mean").numel();
  const auto metadata = [&](const std::string& model, int64_t classes) {
    return Metadata{{"model", model},
                    {"num_classes", std::to_string(classes)},
                    {"input_channels", std::to_string(channels)}};
  };
  int64_t blocks = 0;
  while (weights.contains(fmt::format("block1.layer.{}.conv1.weight", blocks))) ++blocks;
  if (const int64_t width = size("fc.weight", 2, 1) / 64; blocks > 0 && width > 0)
    return metadata(fmt::format("wrn-{}-{}", 6 * blocks + 4, width), size("fc.weight", 2, 0));
  if (channels == 0 || size("layers.0.weight", 2, 0) != 512 || size("layers.2.weight", 2, 1) != 256)
    return {};
  Metadata mlp = metadata("mlp", size("layers.2.weight", 2, 0));
  mlp["pixels"] = std::to_string(size("layers.0.weight", 2, 1) / channels);
  return mlp;
}

}  // namespace

void migrate_vision(TensorFile& file) {
  NamedTensors& tensors = file.tensors;
  if (is_checkpoint(file) && tensors.contains("model.input_mean") && tensors.contains("sgd.steps") &&
      tensors.contains("data")) {
    tensors["steps"] = tensors.at("sgd.steps");
    tensors["flip"] = Tensor::from(std::vector<int64_t>{1}, Shape());  // augmentation always flipped
    tensors["data.v1"] = tensors.extract("data").mapped();
  } else if (!is_checkpoint(file) && tensors.contains("input_mean") && tensors.contains("input_std")) {
    file.metadata.merge(format_1_architecture(tensors));
    // A run's model stored only the image size.
    if (file.metadata.contains("image_size"))
      file.metadata.insert({{"background", "none"}, {"orientation", "exif"}});
  }
}

void migrate_vision(Settings& options) {
  if (!options.contains("data")) return;
  options.insert({{"background", "none"}, {"orientation", "exif"}, {"flip", "horizontal"}});
  // eval_every was accepted, and ignored, in a run without evaluation.
  if (options.contains("eval_split") && options.at("eval_split") == "none") options["eval_every"] = 0;
}

bool is_same_data(const NamedTensors& saved, int64_t fingerprint, int64_t count, int64_t image_floats,
                  const std::function<int64_t(int64_t, std::span<float>)>& read) {
  if (!saved.contains(".v1")) return saved.contains("") && saved.at("").item<int64_t>() == fingerprint;
  std::vector<float> image(image_floats);
  uint64_t hash = split_seed(count, image.size());
  for (int64_t sample = 0; sample < count; ++sample) {
    hash = split_seed(hash, read(sample, image));
    for (const float pixel : image)
      hash = std::rotl(hash ^ std::bit_cast<uint32_t>(pixel), 29) * 0x9E3779B97F4A7C15;
  }
  return saved.at(".v1").item<int64_t>() == static_cast<int64_t>(hash);
}

}  // namespace tachy::experiment::detail
