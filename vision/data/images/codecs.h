#pragma once

#include <cstdint>
#include <optional>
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
  std::string exif;
  /// Exif data in a PNG's text chunk or after its pixel data.
  std::string other_exif;
  std::string xmp;
};

Raster decode_jpeg(std::string_view bytes);
Raster decode_png(std::string_view bytes);

/// The orientation tag, from 1 (upright) to 8, of Exif data or an XMP packet; nothing if it has no such tag.
/// A tag that is not an integer gives 0.
std::optional<int> exif_orientation(std::string_view exif);
std::optional<int> xmp_orientation(std::string_view xmp);

}  // namespace tachy::vision::detail
