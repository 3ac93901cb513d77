#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/vision/data/images/image.h>
#include <tachy/vision/data/split.h>
#include <tachy/vision/dataset.h>

namespace tachy::vision {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

template <class Pixel>
class InMemory final : public Dataset {
 public:
  InMemory(const Shape& shape, int64_t classes, std::vector<Pixel> pixels, std::vector<int64_t> labels,
           std::vector<std::string> names = {}, Preprocessing preprocessing = {}, bool always_flips = false)
      : shape_(shape),
        classes_(classes),
        pixels_(std::move(pixels)),
        labels_(std::move(labels)),
        names_(std::move(names)),
        preprocessing_(std::move(preprocessing)),
        always_flips_(always_flips) {}

  int64_t size() const override { return std::ssize(labels_); }
  Shape image_shape() const override { return shape_; }
  int64_t classes() const override { return classes_; }
  std::vector<std::string> class_names() const override { return names_; }
  Preprocessing preprocessing() const override { return preprocessing_; }
  bool allows_flips() const override { return always_flips_ || Dataset::allows_flips(); }

  int64_t read(int64_t index, std::span<float> image) const override {
    if (index < 0 || index >= size() || std::ssize(image) != shape_.numel()) {
      refuse(
          "Dataset::read: the data set has {} images of shape {}, but got index {} and a buffer of {} floats",
          size(), to_string(shape_), index, image.size());
    }
    const Pixel* first = &pixels_[index * image.size()];
    std::transform(first, first + image.size(), image.begin(),
                   [](float x) { return std::is_integral_v<Pixel> ? x / 255 : x; });
    return labels_[index];
  }

 private:
  Shape shape_;
  int64_t classes_;
  std::vector<Pixel> pixels_;
  std::vector<int64_t> labels_;
  std::vector<std::string> names_;
  Preprocessing preprocessing_;
  bool always_flips_;
};

}  // namespace

DatasetPtr tensor_dataset(const Tensor& images, const Tensor& labels, int64_t classes) {
  if (images.rank() != 4 || images.numel() == 0 || labels.shape() != Shape(images.size(0)) ||
      is_floating(labels.dtype())) {
    refuse(
        "tensor_dataset: needs images of [count, channels, height, width] and an integer label for each, not "
        "{} "
        "and {} {}",
        to_string(images.shape()), to_string(labels.dtype()), to_string(labels.shape()));
  }
  std::vector<int64_t> values = labels.to_vector<int64_t>();
  const auto [lowest, highest] = std::ranges::minmax(values);
  if (classes == 0) classes = highest + 1;
  if (lowest < 0 || highest >= classes)
    refuse("tensor_dataset: the label {} is out of range for {} classes", lowest < 0 ? lowest : highest,
           classes);
  const Shape shape = images[0].shape();
  if (is_floating(images.dtype()))
    return std::make_shared<InMemory<float>>(shape, classes, images.to_vector<float>(), std::move(values));
  if (images.dtype() != DType::uint8 &&
      (min(images).item<int64_t>() < 0 || max(images).item<int64_t>() > 255))
    refuse(
        "tensor_dataset: integer images must range from 0 to 255; otherwise scale them to floats from 0 to "
        "1");
  return std::make_shared<InMemory<uint8_t>>(shape, classes, images.to_vector<uint8_t>(), std::move(values));
}

DatasetPtr load_dataset(const fs::path& folder, const std::string& split, int64_t image_size) {
  return load_dataset(folder, split, Preprocessing{.image_size = image_size});
}

DatasetPtr load_dataset(const fs::path& folder, const std::string& split,
                        const Preprocessing& preprocessing) {
  detail::check_preprocessing(preprocessing);
  const detail::SplitReader reader(folder, split);
  auto [shape, classes, pixels, labels, names] = reader.read(preprocessing);
  return std::make_shared<InMemory<uint8_t>>(shape, classes, std::move(pixels), std::move(labels),
                                             std::move(names), preprocessing, reader.format().allows_flips);
}

}  // namespace tachy::vision
