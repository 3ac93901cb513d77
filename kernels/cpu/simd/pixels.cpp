// Copies between images and tiles.

#include <utility>

#include <tachy/kernels/cpu/simd/pixels.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/pixels.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/transforms-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

/// Transposes a square of kLanes vectors. Each round moves one bit of the lane's index to the vector's.
HWY_INLINE void transpose_square(V (&x)[kLanes]) {
  const auto round = [&](const auto& low, const auto& high) TACHY_INLINED {
    V y[kLanes];
    unrolled<kLanes / 2>([&](auto i) TACHY_INLINED {
      y[i] = low(x[2 * i], x[2 * i + 1]);
      y[i + kLanes / 2] = high(x[2 * i], x[2 * i + 1]);
    });
    unrolled<kLanes / 2 * 2>([&](auto i) TACHY_INLINED { x[i] = y[i]; });
  };
#if HWY_TARGET == HWY_AVX2
  // Shuffles across the halves of a register are slow, so only the last round has them.
  const auto evens_of_halves = [](V a, V b)
                                   TACHY_INLINED { return V{_mm256_shuffle_ps(a.raw, b.raw, 0x88)}; };
  const auto odds_of_halves = [](V a, V b) TACHY_INLINED { return V{_mm256_shuffle_ps(a.raw, b.raw, 0xDD)}; };
  round(evens_of_halves, odds_of_halves);
  round(evens_of_halves, odds_of_halves);
  round([](V a, V b) TACHY_INLINED { return ConcatLowerLower(kFloats, b, a); },
        [](V a, V b) TACHY_INLINED { return ConcatUpperUpper(kFloats, b, a); });
#else
  unrolled<hwy::FloorLog2(kLanes)>([&](auto) TACHY_INLINED {
    round([](V a, V b) TACHY_INLINED { return evens(a, b); },
          [](V a, V b) TACHY_INLINED { return odds(a, b); });
  });
#endif
}

/// Transposes `count` pixels that are adjacent in planes `stride` apart, to or from their `places` in a tile.
template <bool kReads>
HWY_INLINE void transpose_run(float* planes, int64_t stride, int64_t channels, int64_t count, float* tile,
                              const int32_t* places) {
  for (int64_t i = 0; i < count; i += kLanes) {
    // The last square overlaps the one before it.
    const int64_t first = std::max<int64_t>(std::min(i, count - kLanes), 0);
    const auto in_tile = [&](int64_t pixel) TACHY_INLINED { return tile + places[first + pixel]; };
    float* plane = planes + first;
    if (channels == kLanes && count >= kLanes) {
      V x[kLanes];
      const auto next_plane = [&]() TACHY_INLINED {
        asm("" : "+r"(plane));  // or the compiler keeps each address in a counter of its own, on the stack
        __builtin_prefetch(plane + 4 * kMaxLanes);
        return std::exchange(plane, plane + stride);
      };
      unrolled<kLanes>([&](auto j) TACHY_INLINED { x[j] = load(kReads ? next_plane() : in_tile(j)); });
      transpose_square(x);
      unrolled<kLanes>([&](auto j) TACHY_INLINED { store(x[j], kReads ? in_tile(j) : next_plane()); });
      continue;
    }
    const int64_t pixels = std::min(count, kLanes);
    V x[kLanes];
    unrolled<kLanes>([&](auto j) TACHY_INLINED {
      x[j] = j >= (kReads ? channels : pixels) ? zero()
             : kReads                          ? load(plane + j * stride, pixels)
                                               : load(in_tile(j));
    });
    transpose_square(x);
    unrolled<kLanes>([&](auto j) TACHY_INLINED {
      if (j >= (kReads ? pixels : channels)) return;
      kReads ? store(x[j], in_tile(j)) : store(x[j], plane + j * stride, pixels);
    });
  }
}

/// Rows that are adjacent in the planes make one run, so that narrow images fill vectors too.
template <bool kReads>
void transpose_planes(const PixelBox& image, const PixelBox& tile) {
  constexpr int64_t kRun = 512;
  const int64_t width = std::min(image.columns, kRun);
  const int64_t height = image.row_stride == width ? std::min(kRun / width, image.rows) : 1;
  const auto step = static_cast<int32_t>(tile.column_stride);
  int32_t places[kRun + kLanes];
  for (int64_t i = 0; i < height; ++i) {
    auto place = Iota(kInts, 0);
    place = Add(Mul(place, Set(kInts, step)), Set(kInts, static_cast<int32_t>(i * tile.row_stride)));
    for (int64_t j = 0; j < width; j += kLanes, place = Add(place, Set(kInts, step * int32_t{kLanes})))
      StoreU(place, kInts, places + i * width + j);
  }
  for (int64_t c = 0; c < image.channels; c += kLanes) {
    for (int64_t i = 0; i < image.rows; i += height) {
      for (int64_t j = 0; j < image.columns; j += width) {
        transpose_run<kReads>(image.at(i, j) + c * image.channel_stride, image.channel_stride,
                              std::min(kLanes, image.channels - c),
                              std::min(height, image.rows - i) * std::min(width, image.columns - j),
                              tile.at(i, j) + c, places);
      }
    }
  }
}

void read_pixels(const PixelBox& source, const ChannelNorm<float>& given_norm, const PixelBox& target) {
  if (source.channel_stride != 1) return transpose_planes<true>(source, target);
  const PixelBox image = source;
  const PixelBox tile = target;
  const ChannelNorm<float> norm = given_norm;
  for (int64_t i = 0; i < image.rows; ++i) {
    const float* from = image.at(i, 0);
    float* to = tile.at(i, 0);
    for (int64_t j = 0; j < image.columns; ++j) {
      for_each_vector(0, image.channels, [&](int64_t c, auto... part) TACHY_INLINED {
        const V x = load(from + j * image.column_stride + c, part...);
        store(norm ? relu(VectorNorm(norm, c, part...)(x)) : x, to + j * tile.column_stride + c);
      });
    }
  }
}

void write_pixels(const PixelBox& tile, const PixelBox& image) { transpose_planes<false>(image, tile); }

void fill_pixels(const PixelBox& target, float value) {
  const PixelBox tile = target;
  for (int64_t i = 0; i < tile.rows; ++i) {
    float* row = tile.at(i, 0);
    for (int64_t at = 0; at < tile.columns * tile.column_stride; at += kLanes) store(splat(value), row + at);
  }
}

void spread_pixels(const PixelBox& source, const int32_t* picks, int64_t runs, const PixelBox& target) {
  const PixelBox from = source;
  const PixelBox to = target;
  for (int64_t c = 0; c < to.channels; c += kLanes) {
    const int32_t first = picks[c];
    const auto lanes = Sub(LoadU(kInts, picks + c), Set(kInts, first));
    const bool is_near = picks[c + kLanes - 1] - first < kLanes;
    const auto order = IndicesFromVec(kFloats, is_near ? lanes : Zero(kInts));
    for (int64_t i = 0; i < to.rows; ++i) {
      for (int64_t j = 0; j < to.columns; ++j) {
        const float* in = from.at(i, j) + first;
        float* out = to.at(i, j) + c;
        for (int64_t r = 0; r < runs; ++r) {
          store(is_near ? TableLookupLanes(load(in + r), order) : GatherIndex(kFloats, in + r, lanes),
                out + r * to.channels);
        }
      }
    }
  }
}

}  // namespace

const PixelKernels kPixelKernels{read_pixels, write_pixels, fill_pixels, spread_pixels};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(PixelKernels, pixel_kernels, kPixelKernels)
#endif
