// A classifier's forward pass, traced on images of one size, behind the nodes that bring other images to it.

#include <tachy/core/export/onnx/lowering.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/models/model_file.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/onnx.h>

namespace tachy::vision {
namespace {

using tachy::detail::OnnxGraph;
using tachy::detail::OnnxValue;

/// The side of the images on which a network that takes any size is traced.
constexpr int64_t kTracedSide = 64;

/// The resizing of Classifier::preprocess(), for a height and a width that are known only at run time. A
/// trace would hold one size.
OnnxValue onnx_resize_and_crop(OnnxGraph& g, OnnxValue images, int64_t side) {
  const auto number = [&](double value) { return g.scalar(value, DType::float32); };
  const OnnxValue shape = g.cast(g.node("Shape", {images}), "float32");
  const auto size_of_axis = [&](int64_t axis) {
    return g.node("Gather", {shape, g.scalar(axis, DType::int64)});
  };
  const OnnxValue height = size_of_axis(2);
  const OnnxValue width = size_of_axis(3);
  const OnnxValue shorter = g.node("Min", {height, width});
  const OnnxValue target = number(static_cast<double>(side));
  const OnnxValue radius = g.node("Mul", {number(2), g.node("Max", {shorter, target})});
  const auto from_centre = [&](OnnxValue count, OnnxValue unit) {
    return g.node("Mul", {g.node("Range", {g.node("Sub", {number(1), count}), count, number(2)}), unit});
  };
  OnnxValue x = images;
  for (const OnnxValue size : {width, height}) {
    const OnnxValue sources = g.node("Unsqueeze", {from_centre(size, target), g.integers({1})});
    const OnnxValue distances = g.node("Abs", {g.node("Sub", {sources, from_centre(target, shorter)})});
    const OnnxValue weights = g.node("Relu", {g.node("Sub", {radius, distances})});
    const OnnxValue normalized = g.node("Div", {weights, g.node("ReduceSum", {weights, g.integers({0})})});
    x = g.node("Transpose", {g.node("MatMul", {x, normalized})},
               {{"perm", std::vector<int64_t>{0, 1, 3, 2}}});
  }
  const OnnxValue bytes =
      g.node("Floor", {g.node("Add", {g.node("Mul", {x, number(255)}), number(detail::kRoundingOffset)})});
  // Images that already have the target size are not rounded to bytes.
  const OnnxValue fits = g.node("And", {g.node("Equal", {height, target}), g.node("Equal", {width, target})});
  return g.node("Where", {fits, x, g.node("Div", {bytes, number(255)})});
}

/// The shape of a batch of one image on which the network is traced.
Shape traced_shape(const Classifier& classifier) {
  const Architecture& net = classifier.architecture();
  const int64_t channels = classifier.channels();
  if (const int64_t side = classifier.preprocessing().image_size; side > 0) return {1, channels, side, side};
  if (net.model.empty()) return {1, channels, classifier.image_shape()[1], classifier.image_shape()[2]};
  return net.pixels > 0 ? Shape(1, channels, 1, net.pixels) : Shape(1, channels, kTracedSide, kTracedSide);
}

/// `stored` is the metadata of the model file that the classifier was loaded from, if any.
OnnxGraph graph_of(const Classifier& classifier, const std::map<std::string, std::string>& stored = {}) {
  OnnxGraph g;
  g.metadata = detail::exported_metadata(classifier, stored);
  const Shape shape = traced_shape(classifier);
  const nn::InMode mode(classifier.network(), false);
  const auto logits = [&](const Tensor& images) { return classifier(images).to(DType::float32); };
  const tachy::detail::OnnxFunction traced(logits, {zeros(shape)});

  // The nodes of a built-in network that takes any size hold no height or width. A user's may.
  const Architecture& net = classifier.architecture();
  const int64_t side = classifier.preprocessing().image_size;
  std::vector<OnnxGraph::Size> sizes = traced.input_sizes(0);
  if (side > 0 || !net.model.empty()) sizes = {sizes[0], sizes[1], "height", "width"};
  OnnxValue images = g.input("images", sizes);
  if (side > 0) images = onnx_resize_and_crop(g, images, side);
  // A size of 0 keeps the input's.
  if (side == 0 && net.pixels > 0)
    images = g.node("Reshape", {images, g.integers({0, 0, shape[2], shape[3]})});
  g.output("logits", traced.apply(g, {images}).front(), traced.output_sizes(0));
  return g;
}

}  // namespace

void export_onnx(const Classifier& classifier, const std::filesystem::path& path) {
  experiment::detail::save_export(graph_of(classifier), path);
}

void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const Classifier classifier = Classifier::load(file);
  const auto stored = experiment::detail::read_weights(file).metadata;
  experiment::detail::save_export(graph_of(classifier, stored), path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::vision
