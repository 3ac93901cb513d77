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

/// The pixels are either the bytes of `samples`, or `floats`.
class InMemory final : public Dataset {
 public:
  InMemory(formats::Samples samples, std::vector<float> floats, Preprocessing preprocessing = {},
           bool always_flips = false)
      : samples_(std::move(samples)),
        floats_(std::move(floats)),
        preprocessing_(std::move(preprocessing)),
        always_flips_(always_flips) {}

  int64_t size() const override { return std::ssize(samples_.labels); }
  Shape image_shape() const override { return samples_.shape; }
  int64_t classes() const override { return samples_.classes; }
  std::vector<std::string> class_names() const override { return samples_.class_names; }
  Preprocessing preprocessing() const override { return preprocessing_; }
  bool allows_flips() const override { return always_flips_ || Dataset::allows_flips(); }

  int64_t read(int64_t index, std::span<float> image) const override {
    if (index < 0 || index >= size() || std::ssize(image) != samples_.shape.numel()) {
      refuse(
          "Dataset::read: the data set has {} images of shape {}, but got index {} and a buffer of {} floats",
          size(), to_string(samples_.shape), index, image.size());
    }
    if (floats_.empty()) {
      const uint8_t* first = &samples_.pixels[index * image.size()];
      std::transform(first, first + image.size(), image.begin(), [](float x) { return x / 255; });
    } else {
      std::copy_n(&floats_[index * image.size()], image.size(), image.begin());
    }
    return samples_.labels[index];
  }

 private:
  formats::Samples samples_;
  std::vector<float> floats_;
  Preprocessing preprocessing_;
  bool always_flips_;
};

}  // namespace

DatasetPtr tensor_dataset(const Tensor& images, const Tensor& labels, int64_t classes) {
  if (images.rank() != 4 || images.numel() == 0 || labels.shape() != Shape(images.size(0)) ||
      is_floating(labels.dtype())) {
    refuse(
        "tensor_dataset: needs images of [count, channels, height, width] and an integer label for each, "
        "not {} and {} {}",
        to_string(images.shape()), to_string(labels.dtype()), to_string(labels.shape()));
  }
  std::vector<int64_t> values = labels.to_vector<int64_t>();
  const auto [lowest, highest] = std::ranges::minmax(values);
  if (classes == 0) classes = highest + 1;
  if (lowest < 0 || highest >= classes)
    refuse("tensor_dataset: the label {} is out of range for {} classes", lowest < 0 ? lowest : highest,
           classes);
  formats::Samples samples{images[0].shape(), classes, {}, std::move(values)};
  if (is_floating(images.dtype()))
    return std::make_shared<InMemory>(std::move(samples), images.to_vector<float>());
  if (images.dtype() != DType::uint8 &&
      (min(images).item<int64_t>() < 0 || max(images).item<int64_t>() > 255))
    refuse("tensor_dataset: integer images must range from 0 to 255, or be scaled to floats from 0 to 1");
  samples.pixels = images.to_vector<uint8_t>();
  return std::make_shared<InMemory>(std::move(samples), std::vector<float>());
}

DatasetPtr load_dataset(const fs::path& folder, const std::string& split, int64_t image_size) {
  return load_dataset(folder, split, Preprocessing{.image_size = image_size});
}

DatasetPtr load_dataset(const fs::path& folder, const std::string& split,
                        const Preprocessing& preprocessing) {
  detail::check_preprocessing(preprocessing);
  const detail::SplitReader reader(folder, split);
  return std::make_shared<InMemory>(reader.read(preprocessing), std::vector<float>(), preprocessing,
                                    reader.format().allows_flips);
}

}  // namespace tachy::vision
