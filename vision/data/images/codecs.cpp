// The error handlers of libjpeg and libpng must not return. Here they throw, which unwinds through the
// libraries as a longjmp would: on Linux, C code has unwind tables too.

#include <png.h>

#include <charconv>
#include <cstdio>
#include <memory>
#include <span>
#include <sstream>
// Only after <cstdio>:
#include <jpeglib.h>
// Only after jpeglib.h:
#include <jerror.h>

#include <tachy/core/detail/fail.h>
#include <tachy/core/device.h>
#include <tachy/vision/data/images/image.h>

namespace tachy::vision::detail {
namespace {

using tachy::detail::refuse;

Raster allocate_raster(int64_t height, int64_t width) {
  if (height * width > 1 << 28) refuse("its header claims {}x{} pixels", width, height);
  if (height * width > 1 << 22) require_memory(7.0 * height * width, "the image");
  return {height, width, std::vector<uint8_t>(4 * height * width)};
}

[[noreturn]] void throw_jpeg_error(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  refuse("the JPEG is corrupt ({})", std::string(message));
}

/// A few warnings are harmless and common in files from cameras and editors. Any other means bad pixels.
void on_jpeg_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_NOT_SEQUENTIAL &&
      code != JWRN_ADOBE_XFORM)
    throw_jpeg_error(jpeg);
}

/// Decodes ImageMagick's raw profile text: a name, a length, and lines of hexadecimal digits.
std::string raw_profile_bytes(const std::string& text) {
  std::istringstream words(text);
  std::string name;
  std::string length;
  std::string bytes;
  words >> name >> length;
  for (char digits[2]; words >> digits[0] >> digits[1];) {
    uint8_t byte = 0;
    std::from_chars(digits, digits + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

/// The last eXIf chunk read so far, if any.
std::string last_exif_chunk(png_structp png, png_infop info) {
  png_unknown_chunkp chunks = nullptr;
  const int count = png_get_unknown_chunks(png, info, &chunks);
  return count == 0 ? ""
                    : std::string(chunks[count - 1].data, chunks[count - 1].data + chunks[count - 1].size);
}

}  // namespace

Raster decode_jpeg(std::string_view bytes) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = throw_jpeg_error;
  errors.emit_message = on_jpeg_message;
  jpeg_create_decompress(&jpeg);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&jpeg,
                                                                                  jpeg_destroy_decompress);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  Raster raster = allocate_raster(jpeg.image_height, jpeg.image_width);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.size() > 6 && data.starts_with("Exif")) raster.exif += data.substr(6);  // it may span segments
    if (data.starts_with("http://ns.adobe.com/xap/1.0/")) raster.xmp = data;
  }
  const bool is_cmyk = jpeg.num_components == 4;
  jpeg.out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGBA;
  jpeg_start_decompress(&jpeg);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* row = &raster.bytes[4 * raster.width * jpeg.output_scanline];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  for (size_t i = 0; is_cmyk && i < raster.bytes.size(); ++i)  // CMYK is stored inverted
    raster.bytes[i] = i % 4 == 3 ? 255 : (raster.bytes[i] * raster.bytes[i | 3] + 127) / 255;
  return raster;
}

Raster decode_png(std::string_view bytes) {
  const auto on_error = [](png_structp, png_const_charp message) {
    refuse("the PNG is corrupt ({})", message);
  };
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
  const std::shared_ptr<void> owner(nullptr, [&](void*) { png_destroy_read_struct(&png, &info, nullptr); });
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, [](png_structp reader, png_bytep out, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(reader));
    if (count > rest.size()) png_error(reader, "it is truncated");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
  });
  // libpng's own handler drops the eXIf chunks that begin as a JPEG's Exif segment does.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>("eXIf"), 1);
  png_read_info(png, info);
  png_set_expand(png);
  png_set_scale_16(png);
  png_set_gray_to_rgb(png);
  png_set_filler(png, 0xFF, PNG_FILLER_AFTER);
  const int passes = png_set_interlace_handling(png);
  Raster raster = allocate_raster(png_get_image_height(png, info), png_get_image_width(png, info));
  png_read_update_info(png, info);
  for (int64_t i = 0; i < passes * raster.height; ++i)
    png_read_row(png, &raster.bytes[4 * raster.width * (i % raster.height)], nullptr);
  raster.exif = last_exif_chunk(png, info);
  try {
    png_read_end(png, info);
  } catch (const InputError&) {  // corruption after the pixels loses only metadata
  }
  raster.other_exif = last_exif_chunk(png, info);
  png_textp texts = nullptr;
  const int count = png_get_text(png, info, &texts, nullptr);
  for (const png_text& text : std::span(texts, count)) {
    const std::string_view key = text.key;
    if (key == "XML:com.adobe.xmp") raster.xmp = text.text;
    if (key == "Raw profile type exif" && raster.other_exif.empty())
      raster.other_exif = raw_profile_bytes(text.text);
  }
  return raster;
}

}  // namespace tachy::vision::detail
