#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tachy/core/safetensors.h>
#include <tachy/vision/dataset.h>
#include <tachy/vision/wide_resnet.h>

// The networks that have names, and their files.
namespace tachy::vision::detail {

/// "mlp", on all the pixels of an image in a row.
class PixelMlp : public nn::Module {
 public:
  PixelMlp(int64_t pixels, int64_t classes, double dropout, const Rng& rng);
  Tensor operator()(const Tensor& images) const;

 private:
  std::vector<nn::Linear> layers_;
  nn::Dropout dropout_;
};

/// Throws unless there is such a Wide ResNet, and its weights fit in memory.
void check_size(const WideResNetOptions& options, Device device);

/// The depth and width in a Wide ResNet's name, or nothing for "mlp". Any other name is an error.
std::optional<WideResNetOptions> parse_model(const std::string& name);

/// The bytes that training such a network takes, beyond its data.
struct TrainingMemory {
  /// With their gradients and momenta.
  double weights;
  /// Of one step.
  double activations;
};
TrainingMemory training_memory(const std::string& model, const Shape& image_shape, int64_t classes,
                               int64_t batch_size);

/// Scaled images are rounded to bytes, as those of a data set are. Exact halves are common, and this sends
/// them up whatever the rounding errors.
inline constexpr float kRoundingOffset = 0.501F;

/// As the metadata of a model file, and back.
experiment::Settings metadata_of(Preprocessing preprocessing);
Preprocessing preprocessing_in(const experiment::Settings& metadata);

struct Architecture {
  std::string model;
  /// Channels, or for "mlp" pixels.
  int64_t inputs;
  int64_t classes;
};

/// The network that has such weights. Throws if there is none.
Architecture architecture_of(const NamedTensors& weights);
Architecture architecture_in(const std::filesystem::path& path);

/// Runs `use` on a model file, or that of a run's folder, and adds its path to an error.
void with_weights(const std::filesystem::path& path, const std::function<void(TensorFile&)>& use);

}  // namespace tachy::vision::detail
