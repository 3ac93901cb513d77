#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include <tachy/core/image_ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/nn/module.h>
#include <tachy/vision/dataset.h>

namespace tachy::vision {

struct ClassifierOptions {
  /// A Wide ResNet as "wrn-DEPTH-WIDTH", or "mlp": hidden layers of 512 and 256, with ReLU.
  std::string model = "wrn-16-4";
  double dropout = 0;
  /// For each layer that it fits.
  ConvAlgorithm conv_algorithm = ConvAlgorithm::automatic;
  ImageLayout layout = ImageLayout::automatic;
  uint64_t seed = 0;
  Device device = {};
};

/// A network, with the preprocessing and the statistics by which it prepares its input. Like a Tensor it is a
/// handle: copies share the weights.
class Classifier {
 public:
  /// A new network for the images and classes of `data`, from which it takes the statistics and the
  /// preprocessing.
  explicit Classifier(const DatasetPtr& data, const ClassifierOptions& options = {});
  /// A network of your own, whose `operator()` takes normalised images to logits.
  template <std::derived_from<nn::Module> Network>
  Classifier(const DatasetPtr& data, Network network) {
    adopt(std::move(network));
    describe(data);
  }
  /// Reads a model file, or that of a run's folder, in eval mode. The network follows from the tensors' names
  /// and shapes, so PyTorch may have written them. The options' `model` is not used.
  static Classifier load(const std::filesystem::path& path, const ClassifierOptions& options = {});

  /// The logits of [batch, channels, height, width]: reals from 0 to 1, or uint8 from 0 to 255. A new network
  /// is in training mode: to predict, call `network().eval()` first.
  Tensor operator()(const Tensor& images) const;
  /// The first step of operator(): float32 from 0 to 1, prepared as load_dataset() prepares pictures. For a
  /// classifier of RGB, a fourth channel is alpha. Outside compile(), NaN and infinity are refused.
  Tensor preprocess(const Tensor& images) const;
  const Preprocessing& preprocessing() const { return *preprocessing_; }
  void set_preprocessing(const Preprocessing& preprocessing) const;
  /// For its parameters() and its mode.
  const nn::Module& network() const { return *network_; }
  Device device() const { return mean_.device(); }
  int64_t channels() const { return mean_.numel(); }
  /// By label; empty if the data gave none.
  const std::vector<std::string>& class_names() const { return class_names_; }

  /// The network's state(), "input_mean" and "input_std": the tensors themselves.
  NamedTensors state() const;
  /// What model.safetensors holds: state(), but for the random streams of dropout; and the class names
  /// and the preprocessing as metadata.
  TensorFile model() const;
  /// Takes the tensors of a model file, or of a run's folder. The statistics and the counts of batches may be
  /// missing, and then stay. Nothing changes unless the rest fit. A classifier without an `image_size` takes
  /// the file's.
  void load_weights(const std::filesystem::path& path) const;

 private:
  Classifier() = default;

  template <class Network>
  void adopt(Network network) {
    const auto kept = std::make_shared<Network>(std::move(network));
    network_ = kept;
    forward_ = [kept](const Tensor& images) { return (*kept)(images); };
  }
  void build(const ClassifierOptions& options, const Shape& image_shape, int64_t classes);
  void describe(const DatasetPtr& data);
  void assign(NamedTensors weights) const;

  std::shared_ptr<const nn::Module> network_;
  std::function<Tensor(const Tensor&)> forward_;
  Tensor mean_;
  Tensor std_;
  std::shared_ptr<Preprocessing> preprocessing_ = std::make_shared<Preprocessing>();
  std::vector<std::string> class_names_;
};

}  // namespace tachy::vision
