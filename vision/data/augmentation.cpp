#include <algorithm>

#include <tachy/core/ops/image_schema.h>
#include <tachy/vision/data/augmentation.h>
#include <tachy/vision/data/seeds.h>

namespace tachy::vision::detail {

using tachy::detail::reflected;

Augmentation draw_augmentation(uint64_t seed, int64_t epoch, int64_t sample, bool flip) {
  constexpr int64_t kPadding = 4;
  RandomStream crops(split_seed(split_seed(seed_for(Stream::crops, seed), epoch), sample));
  RandomStream flips(split_seed(split_seed(seed_for(Stream::flips, seed), epoch), sample));
  return {crops.integer(2 * kPadding + 1) - kPadding, crops.integer(2 * kPadding + 1) - kPadding,
          flip && flips.integer(2) != 0};
}

void augment(const float* from, const Shape& shape, const Augmentation& augmentation, float* to) {
  const int64_t height = shape[1];
  const int64_t width = shape[2];
  const auto [down, across, flipped] = augmentation;
  const int64_t begin = std::clamp<int64_t>(-across, 0, width);
  const int64_t end = std::clamp<int64_t>(width - across, begin, width);
  for (int64_t channel = 0; channel < shape[0]; ++channel) {
    for (int64_t y = 0; y < height; ++y, to += width) {
      const float* row = from + (channel * height + reflected(y + down, height)) * width;
      for (int64_t x = 0; x < begin; ++x) to[x] = row[reflected(x + across, width)];
      if (begin < end) std::copy(row + begin + across, row + end + across, to + begin);
      for (int64_t x = end; x < width; ++x) to[x] = row[reflected(x + across, width)];
      if (flipped) std::reverse(to, to + width);
    }
  }
}

}  // namespace tachy::vision::detail
