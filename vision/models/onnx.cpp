#include <fmt/core.h>

#include <tachy/core/ops.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/onnx.h>

namespace tachy::vision {
namespace {

using experiment::detail::OnnxGraph;
using Value = OnnxGraph::Value;

/// The resizing of Classifier::preprocess(), for a height and a width that are known only at run time.
Value onnx_resize_and_crop(OnnxGraph& g, const Value& images, int64_t side) {
  const Value shape = g.cast(g.node("Shape", {images}), "float32");
  const auto size_of_axis = [&](int64_t axis) {
    return g.node("Gather", {shape, g.constant(fmt::format("axis_{}", axis), full({}, axis, DType::int64))});
  };
  const Value height = size_of_axis(2);
  const Value width = size_of_axis(3);
  const Value shorter = g.node("Min", {height, width});
  const Value target = g.number(static_cast<float>(side));
  const Value radius = g.node("Mul", {g.number(2), g.node("Max", {shorter, target})});
  const auto from_centre = [&](const Value& count, const Value& unit) {
    return g.node("Mul", {g.node("Range", {g.node("Sub", {g.number(1), count}), count, g.number(2)}), unit});
  };
  Value x = images;
  for (const Value& size : {width, height}) {
    const Value sources = g.node("Unsqueeze", {from_centre(size, target), g.integers({1})});
    const Value distances = g.node("Abs", {g.node("Sub", {sources, from_centre(target, shorter)})});
    const Value weights = g.node("Relu", {g.node("Sub", {radius, distances})});
    const Value normalized = g.node("Div", {weights, g.node("ReduceSum", {weights, g.integers({0})})});
    x = g.node("Transpose", {g.node("MatMul", {x, normalized})},
               {{"perm", std::vector<int64_t>{0, 1, 3, 2}}});
  }
  const Value bytes = g.node(
      "Floor", {g.node("Add", {g.node("Mul", {x, g.number(255)}), g.number(detail::kRoundingOffset)})});
  // Images that already have the target size are not rounded to bytes.
  const Value fits = g.node("And", {g.node("Equal", {height, target}), g.node("Equal", {width, target})});
  return g.node("Where", {fits, x, g.node("Div", {bytes, g.number(255)})});
}

/// `stored` is the metadata of the model file that the classifier was loaded from, if any.
OnnxGraph graph_of(const Classifier& classifier, OnnxGraph::Metadata stored = {}) {
  const Architecture& architecture = classifier.architecture();
  if (const nn::Module& network = classifier.network(); architecture.model.empty())
    experiment::detail::refuse_to_export("network", typeid(network), "a Wide ResNet or the mlp");
  const int64_t side = classifier.preprocessing().image_size;
  TensorFile model = classifier.model();
  model.metadata.merge(stored);
  model.metadata.erase("classes");  // the graph has them as a JSON array
  if (side == 0) model.metadata.erase("image_size");
  OnnxGraph g("classifier", model.tensors);
  g.describe(model.metadata);
  if (!classifier.class_names().empty()) g.describe_list("classes", classifier.class_names());
  const auto by_channel = [&](const char* name) {
    return g.constant(name, reshape(model.tensors.at(name), {-1, 1, 1}));
  };
  Value images = g.input("images", {"batch", classifier.channels(), "height", "width"});
  if (side > 0) images = onnx_resize_and_crop(g, images, side);
  const Value x = g.node("Div", {g.node("Sub", {images, by_channel("input_mean")}), by_channel("input_std")});
  g.output("logits", detail::family_of(architecture.model).to_onnx(g, x),
           {"batch", architecture.num_classes});
  return g;
}

}  // namespace

void export_onnx(const Classifier& classifier, const std::filesystem::path& path) {
  graph_of(classifier).save(path);
}

void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const Classifier classifier = Classifier::load(file);
  const OnnxGraph::Metadata stored = experiment::detail::read_weights(file).metadata;
  graph_of(classifier, stored).save(path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::vision
