#include <algorithm>
#include <regex>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/vision/dataset.h>
#include <tachy/vision/formats/formats.h>

namespace tachy::vision {

namespace fs = std::filesystem;
using formats::Samples;
using tachy::detail::refuse;

namespace {

template <class Pixel>
class InMemory final : public Dataset {
 public:
  InMemory(const Shape& shape, int64_t classes, std::vector<Pixel> pixels, std::vector<int64_t> labels,
           std::vector<std::string> names = {})
      : shape_(shape),
        classes_(classes),
        pixels_(std::move(pixels)),
        labels_(std::move(labels)),
        names_(std::move(names)) {}

  int64_t size() const override { return std::ssize(labels_); }
  Shape image_shape() const override { return shape_; }
  int64_t classes() const override { return classes_; }
  std::vector<std::string> class_names() const override { return names_; }

  int64_t read(int64_t index, std::span<float> image) const override {
    if (index < 0 || index >= size() || std::ssize(image) != shape_.numel()) {
      refuse("Dataset::read: there are {} images of shape {}, and number {} was wanted in {} floats", size(),
             to_string(shape_), index, image.size());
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
};

/// The one data set in `top` or up to two folders below it, as downloads and archives leave them.
fs::path locate(const fs::path& top) {
  const auto refuse_if_archive = [](const fs::path& file) {
    if (!std::regex_search(file.filename().string(), std::regex(R"(\.(tar|tgz|zip|7z|tar\.\w+)$)"))) return;
    refuse("{} is an archive; unpack it, and give the folder", file.string());
  };
  if (std::error_code error; !fs::is_directory(top, error)) {
    if (fs::exists(top, error)) refuse_if_archive(top);
    refuse("{} is not a folder; give the one that holds the data set", top.string());
  }
  std::vector<fs::path> level{top};
  for (int depth = 0; depth <= 2; ++depth) {
    std::vector<fs::path> found;
    std::vector<fs::path> next;
    for (const fs::path& folder : level) {
      if (formats::holds_idx(folder) || formats::holds_cifar(folder) || formats::holds_class_folders(folder))
        found.push_back(folder);
      std::ranges::copy_if(formats::visible_entries(folder), std::back_inserter(next), [](const fs::path& x) {
        std::error_code error;
        return fs::is_directory(x, error);
      });
    }
    if (found.size() > 1)
      refuse("there is a data set in {} and another in {}; give one of them", found[0].string(),
             found[1].string());
    if (!found.empty()) return found.front();
    level = std::move(next);
  }
  for (const fs::path& entry : formats::visible_entries(top)) refuse_if_archive(entry);
  refuse("{} holds no CIFAR batches, no IDX files and no train folder of images by class", top.string());
}

/// An end of a range, as in Python, or a percentage.
int64_t position(const std::string& text, int64_t size, int64_t otherwise) {
  if (text.empty()) return otherwise;
  const int64_t whole = text.ends_with('%') ? 100 : size;
  const int64_t part = std::clamp<int64_t>(std::stoll(text) + (text.starts_with('-') ? whole : 0), 0, whole);
  return text.ends_with('%') ? part * size / 100 : part;
}

/// Files come class by class, and a range of them should have some of each. The order is fixed for good.
void mix(Samples& samples) {
  RandomStream random(0);
  const int64_t size = samples.shape.numel();
  for (int64_t i = std::ssize(samples.labels); i-- > 1;) {
    const int64_t j = random.integer(i + 1);
    if (i == j) continue;
    std::swap(samples.labels[i], samples.labels[j]);
    std::swap_ranges(&samples.pixels[i * size], &samples.pixels[i * size] + size, &samples.pixels[j * size]);
  }
}

void resize(Samples& samples, int64_t side) {
  if (samples.shape[1] == side && samples.shape[2] == side) return;
  const int64_t size = samples.shape.numel();
  require_memory(static_cast<double>(samples.labels.size() * samples.shape[0] * side * side),
                 "the images at this --image-size");
  std::vector<uint8_t> pixels;
  pixels.reserve(samples.labels.size() * samples.shape[0] * side * side);
  for (auto first = samples.pixels.begin(); first != samples.pixels.end(); first += size) {
    const formats::Image image = formats::fit_square({samples.shape, {first, first + size}}, side);
    pixels.insert(pixels.end(), image.pixels.begin(), image.pixels.end());
  }
  samples.shape = {samples.shape[0], side, side};
  samples.pixels = std::move(pixels);
}

}  // namespace

DatasetPtr tensor_dataset(const Tensor& images, const Tensor& labels, int64_t classes) {
  if (images.rank() != 4 || images.numel() == 0 || labels.shape() != Shape(images.size(0)) ||
      is_floating(labels.dtype())) {
    refuse(
        "tensor_dataset: needs images of [count, channels, height, width] and an integer for each, not {} "
        "and {} {}",
        to_string(images.shape()), to_string(labels.dtype()), to_string(labels.shape()));
  }
  std::vector<int64_t> values = labels.to_vector<int64_t>();
  const auto [least, most] = std::ranges::minmax(values);
  if (classes == 0) classes = most + 1;
  if (least < 0 || most >= classes)
    refuse("tensor_dataset: the label {} is out of range for {} classes", least < 0 ? least : most, classes);
  const Shape shape = images[0].shape();
  if (is_floating(images.dtype()))
    return std::make_shared<InMemory<float>>(shape, classes, images.to_vector<float>(), std::move(values));
  return std::make_shared<InMemory<uint8_t>>(shape, classes, images.to_vector<uint8_t>(), std::move(values));
}

DatasetPtr load_dataset(const fs::path& folder, const std::string& split, int64_t image_size) {
  std::smatch parts;
  if (split.size() > 100 ||
      !std::regex_match(split, parts, std::regex(R"((\w+)(?:\[ *(-?\d{1,9}%?)? *: *(-?\d{1,9}%?)? *\])?)"))) {
    refuse("a split looks like train, test, train[:5000] or train[-10%:], not '{}'", split);
  }
  if (image_size < 0 || image_size > 4096) refuse("image_size must be from 0 to 4096, not {}", image_size);
  const auto wanted = static_cast<formats::Split>(
      tachy::detail::index_of_name("split", parts.str(1), {"train", "test", "val"}));
  const fs::path place = locate(folder);
  Samples samples;
  if (formats::holds_class_folders(place) && !formats::holds_idx(place)) {
    samples = formats::read_class_folders(place, wanted, image_size);
    mix(samples);
  } else {
    if (wanted == formats::Split::val)
      refuse("{} has no val split; use a range, such as train[-5000:]", place.string());
    samples = (formats::holds_idx(place) ? formats::read_idx : formats::read_cifar)(
        place, wanted == formats::Split::train);
  }

  const int64_t size = std::ssize(samples.labels);
  const int64_t begin = position(parts[2], size, 0);
  const int64_t end = position(parts[3], size, size);
  if (begin >= end) refuse("the split {} is empty: {} has {} images", split, parts.str(1), size);
  const auto keep = [&](auto& values, int64_t each) {
    values.resize(end * each);
    values.erase(values.begin(), values.begin() + begin * each);
    values.shrink_to_fit();
  };
  keep(samples.labels, 1);
  keep(samples.pixels, samples.shape.numel());
  if (image_size > 0) resize(samples, image_size);
  return std::make_shared<InMemory<uint8_t>>(samples.shape, samples.classes, std::move(samples.pixels),
                                             std::move(samples.labels), std::move(samples.names));
}

}  // namespace tachy::vision
