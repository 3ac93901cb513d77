// Reads an image's orientation tag from Exif or XMP metadata.

#include <libexif/exif-data.h>

#include <bit>
#include <cmath>
#include <memory>
#include <optional>
#include <regex>

#include <tachy/vision/data/images/codecs.h>

namespace tachy::vision::detail {
namespace {

constexpr std::string_view kExifHeader("Exif\0\0", 6);

/// The first value of an Exif entry. The standard requires a SHORT, but editors write other numeric types.
int64_t first_number(const ExifEntry& entry, ExifByteOrder order) {
  if (entry.size < exif_format_get_size(entry.format)) return 0;
  switch (entry.format) {
    case EXIF_FORMAT_SBYTE: return entry.data[0];
    case EXIF_FORMAT_SHORT:
    case EXIF_FORMAT_SSHORT: return exif_get_short(entry.data, order);
    case EXIF_FORMAT_LONG:
    case EXIF_FORMAT_SLONG: return exif_get_long(entry.data, order);
    case EXIF_FORMAT_RATIONAL:
    case EXIF_FORMAT_SRATIONAL: {
      const auto [numerator, denominator] = exif_get_rational(entry.data, order);
      return denominator != 0 && numerator % denominator == 0 ? numerator / denominator : 0;
    }
    case EXIF_FORMAT_FLOAT: {
      const auto value = std::bit_cast<float>(exif_get_long(entry.data, order));
      return value >= 1 && value <= 8 && value == std::floor(value) ? static_cast<int64_t>(value) : 0;
    }
    default: return 0;
  }
}

std::optional<int> exif_orientation(std::string_view exif) {
  while (exif.starts_with(kExifHeader)) exif.remove_prefix(kExifHeader.size());
  if (exif.empty()) return std::nullopt;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // it would add and convert tags
  const std::string with_header = std::string(kExifHeader).append(exif);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(with_header.data()),
                      with_header.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return std::nullopt;
  return static_cast<int>(first_number(*entry, exif_data_get_byte_order(data.get())));
}

/// The tag may be an attribute or an element. As in Pillow, it is matched as text, since editors write
/// malformed XML. The repeats are bounded because std::regex recurses on each.
int xmp_orientation(const std::string& xmp) {
  static const std::regex kTag(
      R"(tiff:Orientation(?:\s{0,99}=\s{0,99}["']|(?:\s[^<>]{0,99})?>)\s{0,99}(\d{1,9}))");
  const size_t start = std::min(xmp.find("tiff:Orientation"), xmp.size());
  std::cmatch match;
  return std::regex_search(xmp.data() + start, xmp.data() + xmp.size(), match, kTag) ? std::stoi(match[1])
                                                                                     : 1;
}

}  // namespace

int orientation_of(const Raster& raster, const std::string& source) {
  if (source == "none") return 1;
  if (source == "exif") return exif_orientation(raster.exif).value_or(1);
  const std::optional<int> tag = exif_orientation(raster.exif.empty() ? raster.other_exif : raster.exif);
  return tag ? *tag : xmp_orientation(raster.xmp);  // Exif takes precedence, as in Pillow
}

}  // namespace tachy::vision::detail
