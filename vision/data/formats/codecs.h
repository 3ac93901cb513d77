#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tachy::vision::formats {

/// A picture as it is stored: the values as they are, with no gamma or colour profile applied.
struct Raster {
  int64_t height = 0;
  int64_t width = 0;
  /// Four to a pixel, which are red, green, blue and opacity.
  std::vector<uint8_t> bytes;
  /// The Exif block ahead of the pixels, if there is one.
  std::string exif;
  /// Exif data in a PNG's text or after its pixels.
  std::string other_exif;
  std::string xmp;
};

Raster decode_jpeg(std::string_view bytes);
Raster decode_png(std::string_view bytes);

/// The orientation tag, from 1 (upright) to 8, of Exif data or an XMP packet; nothing if it has no such tag.
/// A tag that is no whole number gives 0.
std::optional<int> exif_orientation(std::string_view exif);
std::optional<int> xmp_orientation(std::string_view xmp);

}  // namespace tachy::vision::formats
