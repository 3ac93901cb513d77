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
  /// Used by each convolution that supports it.
  ConvAlgorithm conv_algorithm = ConvAlgorithm::automatic;
  ImageLayout layout = ImageLayout::automatic;
  uint64_t seed = 0;
  Device device = {};
};

// clang-format off
#define TACHY_ARCHITECTURE_FIELDS(X) \
  X(std::string, model, "", any(), "Name of a built-in model, with its depth and width; empty for a user's network") \
  X(int64_t, num_classes, 0, at_least(1), "Number of classes") \
  X(int64_t, input_channels, 0, from(1, 1e6), "Channels of an input image") \
  X(int64_t, pixels, 0, from(0, 1e12), "Height times width of an input image; 0 if any size will do")
// clang-format on

/// All that is needed to build a classifier's network again. Model files store it in their metadata.
struct Architecture {
  TACHY_OPTIONS(TACHY_ARCHITECTURE_FIELDS)
};

namespace detail {

/// A module of any type, and its forward pass.
struct Network {
  Network() = default;
  template <std::derived_from<nn::Module> Module>
  explicit Network(Module network) {
    const auto shared = std::make_shared<Module>(std::move(network));
    module = shared;
    forward = [shared](const Tensor& images) { return (*shared)(images); };
  }

  std::shared_ptr<const nn::Module> module;
  std::function<Tensor(const Tensor&)> forward;
};

}  // namespace detail

/// A network with the preprocessing and normalisation of its input. Like a Tensor it is a handle: copies
/// share the weights.
class Classifier {
 public:
  /// A new network for the images and classes of `data`, with that data's statistics and preprocessing.
  explicit Classifier(const DatasetPtr& data, const ClassifierOptions& options = {});
  /// Wraps a network of your own, whose `operator()` maps normalised images to logits.
  template <std::derived_from<nn::Module> Module>
  Classifier(const DatasetPtr& data, Module network) : network_(std::move(network)) {
    initialize_from(data);
  }
  /// Loads a model file, or that of a run's folder, in eval mode; `options.model` is ignored. If the metadata
  /// has no architecture, as in a file from PyTorch, it is inferred from the tensors' names and shapes.
  static Classifier load(const std::filesystem::path& path, const ClassifierOptions& options = {});

  /// The logits for images of [batch, channels, height, width]: floats from 0 to 1, or uint8 from 0 to 255.
  /// A new network is in training mode: to predict, call `network().eval()` first.
  Tensor operator()(const Tensor& images) const;
  /// The first step of operator(): converts to float32 from 0 to 1, and preprocesses as load_dataset() does.
  /// An RGB classifier treats a fourth channel as alpha. Outside compile(), NaN and infinity are errors.
  Tensor preprocess(const Tensor& images) const;
  const Preprocessing& preprocessing() const { return *preprocessing_; }
  void set_preprocessing(const Preprocessing& preprocessing) const;
  const Architecture& architecture() const { return architecture_; }
  const nn::Module& network() const { return *network_.module; }
  Device device() const { return mean_.device(); }
  int64_t channels() const { return mean_.numel(); }
  /// The [channels, height, width] of the data that it was made for; no axes if its model file does not say.
  const Shape& image_shape() const { return image_shape_; }
  /// Class names, indexed by label; empty if the data had none.
  const std::vector<std::string>& class_names() const { return class_names_; }

  /// The network's state(), "input_mean" and "input_std". They are the live tensors, not copies.
  NamedTensors state() const;
  /// The contents of model.safetensors: state() without dropout's generators, and as metadata the
  /// architecture, the preprocessing and the class names.
  TensorFile model() const;
  /// Loads the tensors of a model file, or of a run's folder. The input statistics and num_batches_tracked
  /// may be absent. If any other tensor does not match, it throws and changes nothing. A classifier without
  /// an `image_size` takes the file's.
  void load_weights(const std::filesystem::path& path) const;

 private:
  Classifier() = default;

  void build(const Architecture& architecture, const ClassifierOptions& options);
  void initialize_from(const DatasetPtr& data);
  void assign(TensorFile file) const;

  Architecture architecture_;
  detail::Network network_;
  Shape image_shape_;
  Tensor mean_;
  Tensor std_;
  std::shared_ptr<Preprocessing> preprocessing_ = std::make_shared<Preprocessing>();
  std::vector<std::string> class_names_;
};

}  // namespace tachy::vision
