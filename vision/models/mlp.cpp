// "mlp": a multilayer perceptron on the flattened image.

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/nn/layers.h>
#include <tachy/vision/models/models.h>

namespace tachy::vision::detail {
namespace {

constexpr int64_t kMlpWidths[] = {512, 256};

class PixelMlp : public nn::Module {
 public:
  PixelMlp(int64_t inputs, int64_t classes, double dropout, const Rng& rng)
      : dropout_(add_module("dropout", nn::Dropout(dropout, rng))) {
    for (const int64_t outputs : {kMlpWidths[0], kMlpWidths[1], classes}) {
      layers_.push_back(
          add_module(fmt::format("layers.{}", layers_.size()), nn::Linear(inputs, outputs, rng)));
      inputs = outputs;
    }
  }

  Tensor operator()(const Tensor& images) const {
    Tensor x = flatten(images, 1);
    if (const int64_t inputs = layers_.front().weight().size(1); x.size(1) != inputs)
      tachy::detail::refuse("this mlp takes images of {} values, not {}", inputs,
                            to_string(images[0].shape()));
    for (const nn::Linear& layer : layers_)
      x = &layer == &layers_.back() ? layer(x) : dropout_(relu(layer(x)));
    return x;
  }

 private:
  std::vector<nn::Linear> layers_;
  nn::Dropout dropout_;
};

Network build_mlp(const Architecture& net, const ClassifierOptions& options, const Rng& rng) {
  return Network(PixelMlp(net.input_channels * net.pixels, net.num_classes, options.dropout, rng));
}

ModelSize mlp_size(const Architecture& net) {
  const double inputs = static_cast<double>(net.input_channels) * static_cast<double>(net.pixels);
  return {(inputs + kMlpWidths[1]) * kMlpWidths[0] + kMlpWidths[1] * static_cast<double>(net.num_classes),
          2.0 * (kMlpWidths[0] + kMlpWidths[1])};
}

Architecture infer_mlp(const NamedTensors& weights) {
  const int64_t channels =
      weights.contains("input_mean") ? std::max<int64_t>(weights.at("input_mean").numel(), 1) : 1;
  return {"mlp", weights.at("layers.2.weight").size(0), channels,
          std::max<int64_t>(weights.at("layers.0.weight").size(1) / channels, 1)};
}

}  // namespace

ModelFamily mlp_family() {
  return {.pattern = "mlp",
          .examples = {"mlp"},
          .type = typeid(PixelMlp),
          .has_name = [](const std::string& name) { return name == "mlp"; },
          .build = build_mlp,
          .size = mlp_size,
          .key_tensors = {{"layers.0.weight", 2}, {"layers.2.weight", 2}},
          .infer = infer_mlp,
          .flops_per_image = 6.0 * (28 * 28 + kMlpWidths[1]) * kMlpWidths[0],
          .takes_any_size = false,
          .augment = false};
}

}  // namespace tachy::vision::detail
