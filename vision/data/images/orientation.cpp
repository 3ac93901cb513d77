// Reads an image's orientation tag from Exif or XMP metadata.

#include <expat.h>
#include <libexif/exif-data.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <optional>

#include <tachy/vision/data/images/image.h>

namespace tachy::vision::detail {
namespace {

constexpr std::string_view kExifHeader("Exif\0\0", 6);
constexpr std::string_view kXmpTag = "tiff:Orientation";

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

/// Parser state for finding the first orientation tag, which may be an attribute or an element.
struct XmpSearch {
  std::optional<std::string> value;
  bool is_inside = false;
};

std::optional<int> xmp_orientation(std::string_view xmp) {
  const size_t tag = xmp.find(kXmpTag);
  if (tag == std::string_view::npos) return std::nullopt;
  // Parsing starts at the tag's element, since editors leave malformed text, such as a bare &, in others.
  xmp.remove_prefix(std::min(xmp.rfind('<', tag), xmp.size()));
  // Any bytes are valid Latin-1, so a caption in the wrong encoding does not hide the tag.
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate("ISO-8859-1"),
                                                                       XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  XmpSearch found;
  XML_SetUserData(parser.get(), &found);
  XML_SetStartElementHandler(parser.get(), [](void* user, const char* name, const char** attributes) {
    auto& search = *static_cast<XmpSearch*>(user);
    for (; *attributes != nullptr && !search.value; attributes += 2) {
      if (attributes[0] == kXmpTag) search.value = attributes[1];
    }
    search.is_inside = !search.value && name == kXmpTag;
    if (search.is_inside) search.value.emplace();
  });
  XML_SetEndElementHandler(parser.get(),
                           [](void* user, const char*) { static_cast<XmpSearch*>(user)->is_inside = false; });
  XML_SetCharacterDataHandler(parser.get(), [](void* user, const char* text, int size) {
    if (auto& search = *static_cast<XmpSearch*>(user); search.is_inside) search.value->append(text, size);
  });
  // Parse errors are ignored: a tag found before the error is still used.
  XML_Parse(parser.get(), xmp.data(), static_cast<int>(xmp.size()), XML_TRUE);
  if (!found.value) return std::nullopt;
  return static_cast<int>(std::strtol(found.value->c_str(), nullptr, 10));
}

}  // namespace

int orientation_of(const Raster& raster, const std::string& source) {
  if (source == "none") return 1;
  if (source == "exif") return exif_orientation(raster.exif).value_or(1);
  const std::optional<int> tag = exif_orientation(raster.exif.empty() ? raster.other_exif : raster.exif);
  return tag ? *tag : xmp_orientation(raster.xmp).value_or(1);  // Exif takes precedence, as in Pillow
}

}  // namespace tachy::vision::detail
