#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tachy/vision/dataset.h>

// Decoding and resizing of single images.
namespace tachy::vision::detail {

/// A decoded image file and its metadata. No gamma or colour profile is applied.
struct Raster {
  int64_t height = 0;
  int64_t width = 0;
  /// RGBA pixels, row by row.
  std::vector<uint8_t> bytes;
  /// The Exif block that precedes the pixel data, if any.
  std::string exif = {};
  /// Exif data in a PNG's text chunk or after its pixel data.
  std::string other_exif = {};
  std::string xmp = {};
};

Raster decode_jpeg(std::string_view bytes);
Raster decode_png(std::string_view bytes);

/// The Exif orientation, from 1 (upright) to 8, in the metadata that Preprocessing::orientation names as
/// `source`. Any other result also means upright.
int orientation_of(const Raster& raster, const std::string& source);

struct Image {
  /// [channels, height, width].
  Shape shape;
  std::vector<uint8_t> pixels;
};

/// Throws if the image size is out of range, or the background or the orientation is an unknown name.
void check_preprocessing(const Preprocessing& preprocessing);
/// The grey level, from 0 to 255, of a named background.
int background_level(const std::string& name);
/// Decodes a JPEG or a PNG to upright, opaque RGB. It does not resize.
Image decode_image(std::string_view bytes, const Preprocessing& preprocessing);
/// Resizes the shorter side to `side` with a triangle (antialiased bilinear) filter, then crops the centre.
Image resize_and_crop(const Image& image, int64_t side);

}  // namespace tachy::vision::detail
