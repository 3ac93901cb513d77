// Estimates whether horizontal flips preserve a data set's labels.
//
// Take the difference between some features of an image and those of its mirror image. In a class that is as
// likely to face one way as the other, two such differences are as likely to oppose each other as to agree,
// so their mean cosine is 0. In a class such as "7" or "turn left" they agree.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>

#include <tachy/vision/data/access.h>

namespace tachy::vision {
namespace {

constexpr int64_t kThumbnailSide = 32, kGridSide = 8, kEdgeDirections = 16;
constexpr int64_t kImagesPerClass = 200;

/// Two features depend on position: brightness and edge strength, on a grid. Three do not: histograms of edge
/// directions, of vertical pairs of edge slopes, and of horizontal pairs.
constexpr size_t kMirrorFeatures = 5;
using MirrorFeatures = std::array<std::array<double, kGridSide * kGridSide>, kMirrorFeatures>;

MirrorFeatures mirror_features(std::span<const float> image, const Shape& shape, bool mirrored) {
  const int64_t height = std::min(shape[1], kThumbnailSide);
  const int64_t width = std::min(shape[2], kThumbnailSide);
  std::vector<double> thumbnail(height * width);
  std::vector<double> counts(height * width);
  for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const int64_t first = row % shape[1] * height / shape[1] * width;
    for (int64_t x = 0; x < shape[2]; ++x) {
      thumbnail[first + x * width / shape[2]] += image[row * shape[2] + (mirrored ? shape[2] - 1 - x : x)];
      counts[first + x * width / shape[2]] += 1;
    }
  }
  std::ranges::transform(thumbnail, counts, thumbnail.begin(), std::divides());
  const auto at = [&](int64_t y, int64_t x) {
    return thumbnail[std::clamp<int64_t>(y, 0, height - 1) * width + std::clamp<int64_t>(x, 0, width - 1)];
  };
  MirrorFeatures features{};
  constexpr int64_t kSlopes = kEdgeDirections / 2;
  const int64_t gap = std::max(height, width) / kGridSide + 1;
  std::vector<std::pair<int64_t, double>> edges;
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const double across = at(y, x + 1) - at(y, x - 1);
      const double down = at(y + 1, x) - at(y - 1, x);
      const double strength = std::sqrt(across * across + down * down);
      const int64_t direction =
          std::lround(std::atan2(down, across) / (2 * std::numbers::pi) * kEdgeDirections);
      const int64_t cell = y * kGridSide / height * kGridSide + x * kGridSide / width;
      features[0][cell] += at(y, x);
      features[1][cell] += strength;
      features[2][direction & (kEdgeDirections - 1)] += strength;
      const int64_t slope = direction & (kSlopes - 1);
      const auto add_pair = [&](auto& histogram, const std::pair<int64_t, double>& other) {
        histogram[other.first * kSlopes + slope] += other.second * strength;
      };
      if (y >= gap) add_pair(features[3], edges[(y - gap) * width + x]);
      if (x >= gap) add_pair(features[4], edges[y * width + x - gap]);
      edges.emplace_back(slope, strength);
    }
  }
  return features;
}

/// Measures how consistently the images of one class differ from their mirror images.
class ClassAsymmetry {
 public:
  int64_t images() const { return images_; }

  void add(std::span<const float> image, const Shape& shape) {
    MirrorFeatures differences = mirror_features(image, shape, false);
    const MirrorFeatures mirrored = mirror_features(image, shape, true);
    for (size_t kind = 0; kind < sums_.size(); ++kind) {
      auto& difference = differences[kind];
      std::ranges::transform(difference, mirrored[kind], difference.begin(), std::minus());
      const double length = std::sqrt(squared_length(difference));
      if (length < 1e-9) continue;  // the image is symmetric
      for (size_t i = 0; i < difference.size(); ++i) sums_[kind][i] += difference[i] / length;
      vectors_[kind] += 1;
    }
    ++images_;
  }

  bool faces_one_way() const {
    const auto count = static_cast<double>(images_);
    for (size_t kind = 0; images_ > 1 && kind < sums_.size(); ++kind) {
      const double mean_cosine = (squared_length(sums_[kind]) - vectors_[kind]) / (count * (count - 1));
      if (mean_cosine > 0.1 + 1.5 / count) return true;  // the second term is a margin for sampling noise
    }
    return false;
  }

 private:
  static double squared_length(const MirrorFeatures::value_type& x) {
    return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
  }

  /// Per feature, the sum of the unit-length differences and their number.
  MirrorFeatures sums_{};
  std::array<double, kMirrorFeatures> vectors_{};
  int64_t images_ = 0;
};

}  // namespace

bool Dataset::allows_flips() const {
  const Shape shape = image_shape();
  const std::vector<std::string> names = class_names();
  const auto is_character = [](const std::string& name) { return name.size() == 1; };
  if (shape[0] == 1 || (!names.empty() && std::ranges::all_of(names, is_character))) return false;

  std::vector<float> image(shape.numel());
  std::map<int64_t, ClassAsymmetry> by_label;
  bool has_colour = false;
  for (int64_t sample = 0, wanted = kImagesPerClass * classes(); sample < size() && wanted > 0; ++sample) {
    ClassAsymmetry& asymmetry = by_label[detail::read_sample(*this, sample, image)];
    if (asymmetry.images() == kImagesPerClass) continue;
    asymmetry.add(image, shape);
    has_colour = has_colour || !std::equal(image.begin() + shape[1] * shape[2], image.end(), image.begin());
    --wanted;
  }
  return has_colour &&
         std::ranges::none_of(by_label, [](const auto& entry) { return entry.second.faces_one_way(); });
}

}  // namespace tachy::vision
