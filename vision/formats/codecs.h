#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tachy::vision::formats {

/// A picture as it is stored: the values as they are, with no gamma or colour profile applied.
struct Raster {
  int64_t height = 0;
  int64_t width = 0;
  /// Four to a pixel, of which the first three are RGB.
  std::vector<uint8_t> bytes;
  /// The TIFF directory of its Exif data, if it has any.
  std::string exif;
};

Raster decode_jpeg(std::string_view bytes);
Raster decode_png(std::string_view bytes);

}  // namespace tachy::vision::formats
