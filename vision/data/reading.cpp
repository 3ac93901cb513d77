#include <array>
#include <bit>
#include <cmath>
#include <mutex>
#include <unordered_set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/random_stream.h>
#include <tachy/vision/data/reading.h>

namespace tachy::vision::detail {

using tachy::detail::refuse;

Shape checked_shape(const DatasetPtr& data) {
  if (!data) refuse("a data set is needed, and a null pointer was given");
  const Shape shape = data->image_shape();
  if (shape.rank() != 3 || std::ranges::min(shape) < 1 || data->size() < 1 || data->classes() < 1) {
    refuse("a data set needs images of [channels, height, width] and classes, not {} of {} in {} classes",
           data->size(), to_string(shape), data->classes());
  }
  return shape;
}

void check_preprocessing(const Preprocessing& preprocessing) {
  experiment::checked(preprocessing);
  tachy::detail::index_of_name("background", preprocessing.background, {"grey", "white", "black", "none"});
  tachy::detail::index_of_name("orientation", preprocessing.orientation, {"any", "exif", "none"});
}

int64_t read_sample(const Dataset& data, int64_t index, std::span<float> image) {
  // Chosen by address, so that a Dataset need hold none and can be copied.
  static std::array<std::mutex, 61> mutexes;
  const std::lock_guard lock(mutexes[reinterpret_cast<uintptr_t>(&data) % mutexes.size()]);
  const int64_t label = data.read(index, image);
  if (label < 0 || label >= data.classes())
    refuse("sample {} has the label {}, which is out of range for {} classes", index, label, data.classes());
  return label;
}

std::pair<Tensor, Tensor> channel_statistics(const Dataset& data) {
  const Shape shape = data.image_shape();
  const int64_t pixels = shape[1] * shape[2];
  std::vector<float> image(shape.numel());
  // Sums are taken around each channel's first pixel, so that a large mean does not cancel the variance away.
  std::vector<double> origins(shape[0]);
  std::vector<double> totals(shape[0]);
  std::vector<double> squares(shape[0]);
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    read_sample(data, sample, image);
    for (int64_t c = 0; c < shape[0]; ++c) {
      if (sample == 0) origins[c] = image[c * pixels];
      double total = 0;
      double square = 0;
      for (const float pixel : std::span(image).subspan(c * pixels, pixels)) {
        total += pixel - origins[c];
        square += (pixel - origins[c]) * (pixel - origins[c]);
      }
      if (!std::isfinite(square)) refuse("sample {} of the data holds NaN or infinity", sample);
      totals[c] += total;
      squares[c] += square;
    }
  }
  std::vector<float> means;
  std::vector<float> deviations;
  const auto count = static_cast<double>(data.size() * pixels);
  for (int64_t c = 0; c < shape[0]; ++c) {
    const double offset = totals[c] / count;
    const double variance = squares[c] / count - offset * offset;
    means.push_back(static_cast<float>(origins[c] + offset));
    deviations.push_back(variance > 0 ? static_cast<float>(std::sqrt(variance)) : 1);
  }
  return {Tensor::from(means), Tensor::from(deviations)};
}

int64_t fingerprint(const Dataset& data) {
  std::vector<float> image(data.image_shape().numel());
  uint64_t value = split_seed(data.size(), image.size());
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    value = split_seed(value, read_sample(data, sample, image));
    for (const float pixel : image)
      value = std::rotl(value ^ std::bit_cast<uint32_t>(pixel), 29) * 0x9E3779B97F4A7C15;
  }
  return static_cast<int64_t>(value);
}

int64_t repeated_images(const Dataset& training, const Dataset& test) {
  std::vector<float> image;
  const auto hash_of = [&](const Dataset& data, int64_t sample) {
    image.resize(data.image_shape().numel());
    read_sample(data, sample, image);
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(image.data()), image.size() * sizeof(float)});
  };
  std::unordered_set<size_t> trained;
  for (int64_t sample = 0; sample < training.size(); ++sample) trained.insert(hash_of(training, sample));
  int64_t count = 0;
  for (int64_t sample = 0; sample < test.size(); ++sample)
    count += trained.contains(hash_of(test, sample)) ? 1 : 0;
  return count;
}

}  // namespace tachy::vision::detail
