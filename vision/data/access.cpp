#include <xxhash.h>

#include <array>
#include <cmath>
#include <mutex>
#include <unordered_set>

#include <tachy/core/detail/fail.h>
#include <tachy/vision/data/access.h>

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

int64_t read_sample(const Dataset& data, int64_t index, std::span<float> image) {
  // The mutex is chosen by the data set's address, so that a Dataset need not hold one and stays copyable.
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
  // Pixels are shifted by their channel's first value, to avoid cancellation when the mean is large.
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
  uint64_t hash = 0;
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    const int64_t label = read_sample(data, sample, image);
    hash = XXH3_64bits_withSeed(image.data(), image.size() * sizeof(float), hash + label);
  }
  return static_cast<int64_t>(hash);
}

int64_t count_duplicates(const Dataset& training, const Dataset& test) {
  std::vector<float> image;
  const auto hash_of = [&](const Dataset& data, int64_t sample) {
    image.resize(data.image_shape().numel());
    read_sample(data, sample, image);
    return XXH3_64bits(image.data(), image.size() * sizeof(float));
  };
  std::unordered_set<uint64_t> seen;
  for (int64_t sample = 0; sample < training.size(); ++sample) seen.insert(hash_of(training, sample));
  int64_t count = 0;
  for (int64_t sample = 0; sample < test.size(); ++sample)
    count += seen.contains(hash_of(test, sample)) ? 1 : 0;
  return count;
}

}  // namespace tachy::vision::detail
