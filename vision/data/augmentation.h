#pragma once

#include <tachy/core/shape.h>

namespace tachy::vision::detail {

/// The random crop and flip of one sample.
struct Augmentation {
  /// The crop's offset in pixels. Pixels beyond the image's edge are reflected.
  int64_t down = 0;
  int64_t across = 0;
  bool flipped = false;
};

/// Draws an offset of up to 4 pixels each way and, if `flip`, a flip with probability 1/2.
Augmentation draw_augmentation(uint64_t seed, int64_t epoch, int64_t sample, bool flip);

/// Writes the augmented copy of one image of [channels, height, width].
void augment(const float* from, const Shape& shape, const Augmentation& augmentation, float* to);

}  // namespace tachy::vision::detail
