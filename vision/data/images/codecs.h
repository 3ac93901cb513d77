#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

}  // namespace tachy::vision::detail
