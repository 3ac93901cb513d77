#include <tachy/kernels/cpu/images/band.h>

namespace tachy::cpu {

std::vector<int64_t> multiples(int64_t count, int64_t stride) {
  std::vector<int64_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * stride;
  return offsets;
}

void Bands::copy(int64_t image, Size2 corner, Size2 shape, float* out, int64_t row_pitch, Size2 step) const {
  with_wide_vectors([=, self = *this] {
    const int64_t count = self.channels;
    for (int64_t i = 0; i < shape.height; ++i) {
      const int64_t row = corner.height + i * step.height;
      for (int64_t j = 0; j < shape.width; ++j) {
        const int64_t column = corner.width + j * step.width;
        float* to = out + i * row_pitch + j * self.pitch;
        if (row < 0 || row >= self.size.height || column < 0 || column >= self.size.width) {
          for_each_channel(count, [=](int64_t c) { to[c] = 0; });
          continue;
        }
        const float* from =
            self.images + ((image * self.size.height + row) * self.size.width + column) * count;
        if (self.norm) {
          for_each_channel(
              count, [=, normalise = *self.norm](int64_t c) { to[c] = rectified(normalise(from[c], c)); });
        } else {
          for_each_channel(count, [=](int64_t c) { to[c] = from[c]; });
        }
      }
    }
  });
}

}  // namespace tachy::cpu
