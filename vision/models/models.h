#pragma once

#include <typeindex>

#include <tachy/vision/classifier.h>

// The built-in models. Each family is one source file that returns a ModelFamily, and one row in families().
namespace tachy::vision::detail {

/// Estimated numbers of floats, for the memory check.
struct ModelSize {
  double parameters;
  /// The activations of one image in a training step.
  double activations;
};

struct ModelFamily {
  /// The form of the family's names, such as "wrn-DEPTH-WIDTH", and names to suggest after a typo.
  std::string pattern;
  std::vector<std::string> examples;
  /// The class of the network.
  std::type_index type;
  /// Whether the family has that name. It may throw for a name of its form that is invalid.
  bool (*has_name)(const std::string& name);
  Network (*build)(const Architecture& architecture, const ClassifierOptions& options, const Rng& rng);
  ModelSize (*size)(const Architecture& architecture);
  /// The names and ranks of the tensors that identify the family in a file without an architecture.
  std::map<std::string, int> key_tensors;
  /// Infers the architecture from weights that include the `key_tensors`.
  Architecture (*infer)(const NamedTensors& weights);
  /// Rough floating-point operations per image in a training step, to choose a device before data is read.
  double flops_per_image;
  /// Whether the same weights take images of any height and width.
  bool takes_any_size;
  /// The default of the option `augment`.
  bool augment;
};

const std::vector<ModelFamily>& families();
ModelFamily mlp_family();
ModelFamily wide_resnet_family();

/// The family of a model's name. Throws if the name is unknown or invalid.
const ModelFamily& family_of(const std::string& name);

/// Added before resized pixels are rounded down to bytes. Exact halves are common, and the excess over 0.5
/// rounds them up regardless of floating-point error.
inline constexpr float kRoundingOffset = 0.501F;

}  // namespace tachy::vision::detail
