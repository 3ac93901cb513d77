#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tachy/vision/dataset.h>

// Decoding and resizing of single images.
namespace tachy::vision::detail {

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
