// A classifier's forward pass as C, on one image.

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/export/c/file.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/export_c.h>
#include <tachy/vision/models/model_file.h>

namespace tachy::vision {
namespace {

Size2 default_image_size(const Classifier& classifier) {
  if (const int64_t side = classifier.preprocessing().image_size; side > 0) return side;
  if (const Shape& shape = classifier.image_shape(); shape.rank() > 0) return {shape[1], shape[2]};
  if (const int64_t pixels = classifier.architecture().pixels; pixels > 0) return {1, pixels};
  tachy::detail::refuse("C takes images of one size, and the model file does not say which; give {}",
                        tachy::detail::option_name("image_size"));
}

std::unique_ptr<tachy::detail::ExportedFile> classifier_as_c(const Classifier& classifier,
                                                             const std::filesystem::path& path,
                                                             std::optional<Size2> image_size,
                                                             const experiment::Metadata& stored) {
  const Size2 size = image_size ? *image_size : default_image_size(classifier);
  if (size.height < 1 || size.width < 1)
    tachy::detail::refuse("{} must be at least 1, not {} by {}", tachy::detail::option_name("image_size"),
                          size.height, size.width);
  const nn::InMode mode(classifier.network(), false);
  const auto logits = [&](const Tensor& image) {
    return classifier(unsqueeze(image, 0))[0].to(DType::float32);
  };
  const Tensor example = broadcast_to(zeros({}), {classifier.channels(), size.height, size.width});
  return tachy::detail::c_source(logits, {example}, path,
                                 {{"image"}, {"logits"}, detail::exported_metadata(classifier, stored)});
}

}  // namespace

void export_c(const Classifier& classifier, const std::filesystem::path& path,
              std::optional<Size2> image_size) {
  experiment::detail::save_export(*classifier_as_c(classifier, path, image_size, {}), path);
}

void export_c(const std::filesystem::path& model, const std::filesystem::path& path,
              std::optional<Size2> image_size) {
  const std::filesystem::path file = experiment::detail::model_path(model);
  const Classifier classifier = Classifier::load(file);
  const auto stored = experiment::detail::read_weights(file).metadata;
  experiment::detail::save_export(*classifier_as_c(classifier, path, image_size, stored), path, file);
  experiment::detail::warn_if_unfinished(stored);
}

}  // namespace tachy::vision
