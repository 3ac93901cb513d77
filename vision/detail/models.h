#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tachy/core/safetensors.h>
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
