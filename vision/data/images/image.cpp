#include <algorithm>
#include <cmath>
#include <numeric>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/vision/data/images/image.h>

namespace tachy::vision::detail {
namespace {

using tachy::detail::refuse;

void blend_over(Raster& raster, const std::string& background) {
  if (background == "none") return;
  const int level = background_level(background);
  for (size_t i = 0; i < raster.bytes.size(); i += 4) {
    const int opacity = raster.bytes[i + 3];
    for (size_t c = i; opacity < 255 && c < i + 3; ++c)
      raster.bytes[c] = (raster.bytes[c] * opacity + level * (255 - opacity) + 127) / 255;
  }
}

/// The filter taps of one output pixel: the index of the first input pixel, and a weight for each.
struct Taps {
  int64_t first;
  std::vector<float> weights;
};

std::vector<Taps> taps_along(int64_t size, int64_t side, double scale) {
  const double radius = std::max(scale, 1.0);
  std::vector<Taps> all;
  for (int64_t i = 0; i < side; ++i) {
    const double centre = (i + 0.5 - side / 2.0) * scale + size / 2.0 - 0.5;
    Taps& taps = all.emplace_back(Taps{std::max<int64_t>(std::ceil(centre - radius), 0), {}});
    double total = 0;
    for (int64_t at = taps.first; at < size && at < centre + radius; ++at)
      total += taps.weights.emplace_back(1 - std::abs(at - centre) / radius);
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

}  // namespace

void check_preprocessing(const Preprocessing& preprocessing) {
  experiment::checked(preprocessing);
  tachy::detail::index_of_name("background", preprocessing.background, {"grey", "white", "black", "none"});
  tachy::detail::index_of_name("orientation", preprocessing.orientation, {"any", "exif", "none"});
}

int background_level(const std::string& name) { return name == "white" ? 255 : name == "black" ? 0 : 128; }

Image decode_image(std::string_view bytes, const Preprocessing& preprocessing) {
  const bool is_jpeg = bytes.starts_with("\xFF\xD8");
  if (!is_jpeg && !bytes.starts_with("\x89PNG"))
    refuse("it is {}", bytes.empty() ? "empty" : "neither a JPEG nor a PNG");
  Raster raster = is_jpeg ? decode_jpeg(bytes) : decode_png(bytes);
  if (!is_jpeg) blend_over(raster, preprocessing.background);
  const int orientation = orientation_of(raster, preprocessing.orientation);
  const bool transposed = orientation >= 5 && orientation <= 8;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image{transposed ? Shape(3, raster.width, raster.height) : Shape(3, raster.height, raster.width), {}};
  const int64_t plane = raster.height * raster.width;
  image.pixels.resize(3 * plane);
  for (int64_t row = 0; row < raster.height; ++row) {
    for (int64_t column = 0; column < raster.width; ++column) {
      const int64_t y = from_bottom ? raster.height - 1 - row : row;
      const int64_t x = from_right ? raster.width - 1 - column : column;
      const int64_t at = transposed ? x * raster.height + y : y * raster.width + x;
      for (int c = 0; c < 3; ++c)
        image.pixels[c * plane + at] = raster.bytes[4 * (row * raster.width + column) + c];
    }
  }
  return image;
}

Image resize_and_crop(const Image& image, int64_t side) {
  const int64_t height = image.shape[1];
  const int64_t width = image.shape[2];
  if (height == side && width == side) return image;
  const double scale = static_cast<double>(std::min(height, width)) / static_cast<double>(side);
  const std::vector<Taps> rows = taps_along(height, side, scale);
  const std::vector<Taps> columns = taps_along(width, side, scale);
  Image result{{image.shape[0], side, side}, {}};
  std::vector<float> line(width);
  for (int64_t channel = 0; channel < image.shape[0]; ++channel) {
    for (const Taps& row : rows) {
      std::ranges::fill(line, 0);
      const uint8_t* source = &image.pixels[(channel * height + row.first) * width];
      for (const float weight : row.weights) {
        for (float& sum : line) sum += weight * static_cast<float>(*source++);
      }
      for (const Taps& column : columns) {
        const float sum = std::inner_product(column.weights.begin(), column.weights.end(),
                                             line.begin() + column.first, 0.0F);
        result.pixels.push_back(static_cast<uint8_t>(std::lround(sum)));
      }
    }
  }
  return result;
}

}  // namespace tachy::vision::detail
