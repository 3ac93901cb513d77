// libjpeg and libpng report errors by longjmp, so their callers have no locals with destructors.

#include <png.h>

#include <charconv>
#include <csetjmp>
#include <cstdio>
#include <span>
#include <sstream>
// Only after <cstdio>:
#include <jpeglib.h>
// Only after jpeglib.h:
#include <jerror.h>

#include <tachy/core/detail/fail.h>
#include <tachy/core/device.h>
#include <tachy/vision/data/images/codecs.h>

namespace tachy::vision::detail {
namespace {

using tachy::detail::refuse;

void allocate_pixels(Raster& raster, int64_t height, int64_t width) {
  if (height * width > 1 << 28) refuse("its header claims {}x{} pixels", width, height);
  if (height * width > 1 << 22) require_memory(7.0 * height * width, "the image");
  raster.height = height;
  raster.width = width;
  raster.bytes.resize(4 * height * width);
}

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    // These warnings are harmless and common in files from cameras and editors. Any other means bad pixels.
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      const int code = jpeg->err->msg_code;
      if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
          code != JWRN_NOT_SEQUENTIAL && code != JWRN_ADOBE_XFORM)
        on_error(jpeg);
    };
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  void read(std::string_view bytes, Raster& raster) {
    if (setjmp(jump_buffer_) != 0) refuse("the JPEG is corrupt ({})", std::string(message_));
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.size() > 6 && data.starts_with("Exif")) raster.exif += data.substr(6);  // it may span segments
      if (data.starts_with("http://ns.adobe.com/xap/1.0/")) raster.xmp = data;
    }
    const bool is_cmyk = jpeg_.num_components == 4;
    jpeg_.out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGBA;
    allocate_pixels(raster, jpeg_.image_height, jpeg_.image_width);
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      uint8_t* row = &raster.bytes[4 * raster.width * jpeg_.output_scanline];
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    for (size_t i = 0; is_cmyk && i < raster.bytes.size(); ++i) {  // CMYK is stored inverted
      raster.bytes[i] = i % 4 == 3 ? 255 : (raster.bytes[i] * raster.bytes[i | 3] + 127) / 255;
    }
  }

 private:
  static void on_error(j_common_ptr jpeg) {
    auto& reader = *static_cast<JpegReader*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, reader.message_);
    std::longjmp(reader.jump_buffer_, 1);
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf jump_buffer_{};
  char message_[JMSG_LENGTH_MAX] = {};
};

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

class PngReader {
 public:
  PngReader()
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  void read(std::string_view bytes, Raster& raster) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) refuse("the PNG is corrupt ({})", message_);
    rest_ = bytes;
    png_set_read_fn(png_, &rest_, [](png_structp png, png_bytep out, size_t count) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (count > rest.size()) png_error(png, "it is truncated");
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
    });
    // libpng's own handler drops the eXIf chunks that begin as a JPEG's Exif segment does.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_filler(png_, 0xFF, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    allocate_pixels(raster, png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    png_read_update_info(png_, info_);
    for (int64_t i = 0; i < passes * raster.height; ++i)
      png_read_row(png_, &raster.bytes[4 * raster.width * (i % raster.height)], nullptr);
    copy_exif(raster.exif);
    if (setjmp(png_jmpbuf(png_)) == 0)
      png_read_end(png_, info_);  // corruption after the pixels loses only metadata
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& text : std::span(texts, count)) {
      const std::string_view key = text.key;
      if (key == "XML:com.adobe.xmp") raster.xmp = text.text;
      if (key == "Raw profile type exif") raster.other_exif = raw_profile_bytes(text.text);
    }
    copy_exif(raster.other_exif);
  }

 private:
  /// Copies the last eXIf chunk read so far, if any, into `exif`.
  void copy_exif(std::string& exif) const {
    png_unknown_chunkp chunks = nullptr;
    if (const int count = png_get_unknown_chunks(png_, info_, &chunks); count > 0)
      exif.assign(chunks[count - 1].data, chunks[count - 1].data + chunks[count - 1].size);
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  std::string message_;
  std::string_view rest_;
  png_structp png_;
  png_infop info_;
};

template <class Reader>
Raster decode(std::string_view bytes) {
  Raster raster;
  Reader().read(bytes, raster);
  return raster;
}

}  // namespace

Raster decode_jpeg(std::string_view bytes) { return decode<JpegReader>(bytes); }
Raster decode_png(std::string_view bytes) { return decode<PngReader>(bytes); }

}  // namespace tachy::vision::detail
