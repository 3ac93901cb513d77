// The forward passes of wide_resnet.cpp and detail/models.cpp, in eval mode.

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/onnx_graph.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/onnx.h>

namespace tachy::vision {
namespace {

using experiment::detail::OnnxGraph;
using Value = OnnxGraph::Value;

Value convolution(OnnxGraph& g, const std::string& name, const Value& x, int64_t side, int64_t stride = 1) {
  using Sizes = std::vector<int64_t>;
  return g.node(
      "Conv", {x, g.weight(name + ".weight")},
      {{"kernel_shape", Sizes(2, side)}, {"pads", Sizes(4, side / 2)}, {"strides", Sizes(2, stride)}});
}

Value norm_and_relu(OnnxGraph& g, const std::string& name, const Value& x) {
  const Value normalized = g.node("BatchNormalization",
                                  {x, g.weight(name + ".weight"), g.weight(name + ".bias"),
                                   g.weight(name + ".running_mean"), g.weight(name + ".running_var")},
                                  {{"epsilon", static_cast<float>(BatchNormOptions().epsilon)}});
  return g.node("Relu", {normalized});
}

Value block(OnnxGraph& g, const std::string& name, const Value& x, int64_t stride) {
  const Value activated = norm_and_relu(g, name + ".bn1", x);
  const Value hidden = norm_and_relu(g, name + ".bn2", convolution(g, name + ".conv1", activated, 3, stride));
  const Value residual = convolution(g, name + ".conv2", hidden, 3);
  if (!g.has_weight(name + ".convShortcut.weight")) return g.node("Add", {residual, x});
  return g.node("Add", {residual, convolution(g, name + ".convShortcut", activated, 1, stride)});
}

Value wide_resnet(OnnxGraph& g, const Value& images, int64_t depth) {
  Value x = convolution(g, "conv1", images, 3);
  for (int group = 0; group < 3; ++group) {
    for (int64_t i = 0; i < (depth - 4) / 6; ++i)
      x = block(g, fmt::format("block{}.layer.{}", group + 1, i), x, group > 0 && i == 0 ? 2 : 1);
  }
  return g.linear("fc", g.node("Flatten", {g.node("GlobalAveragePool", {norm_and_relu(g, "bn1", x)})}));
}

Value mlp(OnnxGraph& g, const Value& images) {
  Value x = g.node("Flatten", {images});
  for (int i = 0; g.has_weight(fmt::format("layers.{}.weight", i)); ++i)
    x = g.linear(fmt::format("layers.{}", i), i == 0 ? x : g.node("Relu", {x}));
  return x;
}

/// Classifier::preprocess(), for a height and a width that are known only when the graph runs.
Value scaled_to_square(OnnxGraph& g, const Value& images, int64_t side) {
  const Value shape = g.cast(g.node("Shape", {images}), "float32");
  const auto size_of_axis = [&](int64_t axis) {
    return g.node("Gather", {shape, g.constant(fmt::format("axis_{}", axis), full({}, axis, DType::int64))});
  };
  const Value height = size_of_axis(2);
  const Value width = size_of_axis(3);
  const Value shorter = g.node("Min", {height, width});
  const Value target = g.number(static_cast<float>(side));
  const Value reach = g.node("Mul", {g.number(2), g.node("Max", {shorter, target})});
  const auto from_middle = [&](const Value& count, const Value& unit) {
    return g.node("Mul", {g.node("Range", {g.node("Sub", {g.number(1), count}), count, g.number(2)}), unit});
  };
  Value x = images;
  for (const Value& size : {width, height}) {
    const Value sources = g.node("Unsqueeze", {from_middle(size, target), g.integers({1})});
    const Value distances = g.node("Abs", {g.node("Sub", {sources, from_middle(target, shorter)})});
    const Value weights = g.node("Relu", {g.node("Sub", {reach, distances})});
    const Value shares = g.node("Div", {weights, g.node("ReduceSum", {weights, g.integers({0})})});
    x = g.node("Transpose", {g.node("MatMul", {x, shares})}, {{"perm", std::vector<int64_t>{0, 1, 3, 2}}});
  }
  const Value bytes = g.node(
      "Floor", {g.node("Add", {g.node("Mul", {x, g.number(255)}), g.number(detail::kRoundingOffset)})});
  // Images that have the size already are not rounded.
  const Value fits = g.node("And", {g.node("Equal", {height, target}), g.node("Equal", {width, target})});
  return g.node("Where", {fits, x, g.node("Div", {bytes, g.number(255)})});
}

OnnxGraph graph_of(const Classifier& classifier) {
  // The type must be exact, since a derived one may compute anything.
  const nn::Module& network = classifier.network();
  if (typeid(network) != typeid(WideResNet) && typeid(network) != typeid(detail::PixelMlp))
    experiment::detail::refuse_to_export("network", typeid(network), "a Wide ResNet or the mlp");
  const NamedTensors state = classifier.state();
  const detail::Architecture found = detail::architecture_of(state);
  const std::optional<WideResNetOptions> wide = detail::parse_model(found.model);

  OnnxGraph g("classifier", state);
  g.describe({{"model", found.model}});
  if (!wide) g.describe({{"pixels", std::to_string(found.inputs / classifier.channels())}});
  if (!classifier.class_names().empty()) g.describe_list("classes", classifier.class_names());
  const auto by_channel = [&](const char* name) {
    return g.constant(name, reshape(state.at(name), {-1, 1, 1}));
  };
  Value images = g.input("images", {"batch", classifier.channels(), "height", "width"});
  OnnxGraph::Metadata preprocessing = detail::metadata_of(classifier.preprocessing());
  if (const int64_t side = classifier.preprocessing().image_size; side > 0) {
    images = scaled_to_square(g, images, side);
  } else {
    preprocessing.erase("image_size");
  }
  g.describe(preprocessing);
  const Value x = g.node("Div", {g.node("Sub", {images, by_channel("input_mean")}), by_channel("input_std")});
  g.output("logits", wide ? wide_resnet(g, x, wide->depth) : mlp(g, x), {"batch", found.classes});
  return g;
}

}  // namespace

void export_onnx(const Classifier& classifier, const std::filesystem::path& path) {
  graph_of(classifier).save(path);
}

void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  OnnxGraph g = graph_of(Classifier::load(file));
  OnnxGraph::Metadata stored = experiment::detail::read_weights(file).metadata;
  stored.erase("classes");     // in the model file's own form
  stored.erase("image_size");  // the graph has it already, unless it is 0
  g.describe(stored);
  g.save(path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::vision
