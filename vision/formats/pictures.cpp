// Single images: decoding, turning and scaling.

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include <tachy/core/device.h>
#include <tachy/vision/formats/files.h>
#include <tachy/vision/formats/formats.h>

namespace tachy::vision::formats {
namespace {

/// Four bytes to a pixel, of which the first three are RGB.
struct Raster {
  Raster(int64_t rows, int64_t columns) : height(rows), width(columns) {
    if (height < 1 || width < 1 || height * width > 1 << 28)
      refuse("its header claims {}x{} pixels", width, height);
    if (height * width > 1 << 22) require_memory(7.0 * height * width, "the image");
    bytes.resize(4 * height * width);
  }

  int64_t height;
  int64_t width;
  std::vector<uint8_t> bytes;
};

Raster decode_png(std::string_view bytes) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_imagep)> release(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()) == 0)
    refuse("the PNG is broken ({})", std::string(png.message));
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // or 16 bits would be taken as linear, and brightened
  Raster raster(png.height, png.width);
  if (png_image_finish_read(&png, nullptr, raster.bytes.data(), 0, nullptr) == 0)
    refuse("the PNG is broken ({})", std::string(png.message));
  return raster;
}

Raster decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  // Cameras cause harmless warnings. One about the end of the data means that pixels are missing.
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string message = tjGetErrorStr2(decoder.get());
    if (tjGetErrorCode(decoder.get()) == TJERR_FATAL || message.find("remature") != std::string::npos)
      refuse("the JPEG is broken ({})", message);
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0, height = 0, sampling = 0, colours = 0;
  check(tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &sampling, &colours));
  Raster raster(height, width);
  const bool is_ink = colours == TJCS_CMYK || colours == TJCS_YCCK;
  check(tjDecompress2(decoder.get(), data, bytes.size(), raster.bytes.data(), width, 0, height,
                      is_ink ? TJPF_CMYK : TJPF_RGBX, TJFLAG_ACCURATEDCT));
  for (size_t i = 0; is_ink && i < raster.bytes.size(); ++i) {  // the inks are stored inverted
    if (i % 4 != 3) raster.bytes[i] = (raster.bytes[i] * raster.bytes[i | 3] + 127) / 255;
  }
  return raster;
}

/// From 1, upright, to 8. Exif is a TIFF directory in a segment before the image.
uint32_t exif_orientation(std::string_view jpeg) {
  const auto number = [](std::string_view bytes, size_t at, int size, bool big_endian) {
    uint32_t value = 0;
    for (int i = 0; i < size && at + size <= bytes.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
    return value;
  };
  for (size_t at = 2; number(jpeg, at, 2, true) >= 0xFFE0 && at + 10 <= jpeg.size();
       at += 2 + number(jpeg, at + 2, 2, true)) {
    if (!jpeg.substr(at + 4).starts_with("Exif")) continue;
    const std::string_view tiff = jpeg.substr(at + 10);
    const bool big = tiff.starts_with('M');
    const size_t directory = number(tiff, 4, 4, big);
    for (size_t i = 0; i < number(tiff, directory, 2, big); ++i) {
      if (number(tiff, directory + 2 + 12 * i, 2, big) == 0x112)
        return number(tiff, directory + 10 + 12 * i, 2, big);
    }
  }
  return 1;
}

/// The inputs that make one output, and their weights.
struct Taps {
  int64_t first;
  std::vector<float> weights;
};

std::vector<Taps> taps_along(int64_t size, int64_t side, double scale) {
  const double reach = std::max(scale, 1.0);
  std::vector<Taps> all;
  for (int64_t i = 0; i < side; ++i) {
    const double centre = (i + 0.5 - side / 2.0) * scale + size / 2.0 - 0.5;
    Taps& taps = all.emplace_back(Taps{std::max<int64_t>(std::ceil(centre - reach), 0), {}});
    double total = 0;
    for (int64_t at = taps.first; at < size && at < centre + reach; ++at)
      total += taps.weights.emplace_back(1 - std::abs(at - centre) / reach);
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

}  // namespace

Image decode_image(std::string_view bytes) {
  const bool is_jpeg = bytes.starts_with("\xFF\xD8");
  if (!is_jpeg && !bytes.starts_with("\x89PNG"))
    refuse("it is {}", bytes.empty() ? "empty" : "neither a JPEG nor a PNG");
  const Raster raster = is_jpeg ? decode_jpeg(bytes) : decode_png(bytes);
  const uint32_t turn = is_jpeg ? exif_orientation(bytes) : 1;
  const bool swapped = turn >= 5 && turn <= 8;
  const bool from_right = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  const bool from_bottom = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  Image image{swapped ? Shape(3, raster.width, raster.height) : Shape(3, raster.height, raster.width), {}};
  const int64_t plane = raster.height * raster.width;
  image.pixels.resize(3 * plane);
  for (int64_t row = 0; row < raster.height; ++row) {
    for (int64_t column = 0; column < raster.width; ++column) {
      const int64_t y = from_bottom ? raster.height - 1 - row : row;
      const int64_t x = from_right ? raster.width - 1 - column : column;
      const int64_t at = swapped ? x * raster.height + y : y * raster.width + x;
      for (int c = 0; c < 3; ++c)
        image.pixels[c * plane + at] = raster.bytes[4 * (row * raster.width + column) + c];
    }
  }
  return image;
}

Image fit_square(const Image& image, int64_t side) {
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

}  // namespace tachy::vision::formats
