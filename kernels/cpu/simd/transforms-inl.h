// Applies a small matrix, given as a function, to the columns of squares and then to their rows, on a vector
// of channels at a time.

#include <tachy/kernels/cpu/simd/loops-inl.h>
#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

template <int kIn, int kOut>
using Line = void (*)(const V (&)[kIn], V (&)[kOut]);

/// Prefetches a cache line in exclusive state, so that a later store need not wait for other cores.
HWY_INLINE void prefetch_for_write(const float* line) {
#if (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) && !HWY_COMPILER_CLANG
  asm volatile("prefetchw %a0" : : "p"(line));  // the built-in would need a target of its own
#else
  __builtin_prefetch(line, 1);
#endif
}

/// This and transform_rows() also prefetch what lies `ahead` of each point, unless that is 0.
template <int kIn, int kOut, Line<kIn, kOut> kLine>
HWY_INLINE void transform_columns(Square<const float> from, V (&half)[kIn][kOut], int64_t ahead = 0) {
  const float* in = from.data;
#pragma GCC unroll 1
  for (int j = 0; j < kIn; ++j, in += from.column_stride) {
    asm("" : "+r"(in));  // or the compiler keeps each address in a counter of its own, on the stack
    V column[kIn];
    unrolled<kIn>([&](auto i) TACHY_INLINED {
      column[i] = load(in + i * from.row_stride);
      if (ahead != 0) __builtin_prefetch(in + i * from.row_stride + ahead);
    });
    kLine(column, half[j]);
  }
}

/// `half(square, j, i)` is element i of the transformed column j. Two squares become pairs of bfloat16.
template <int kIn, int kOut, Line<kIn, kOut> kLine, int kSquares, class Half>
HWY_INLINE void transform_rows(const Half& half, Square<float> to, int64_t ahead = 0) {
  float* out = to.data;
#pragma GCC unroll 1
  for (int i = 0; i < kOut; ++i, out += to.row_stride) {
    asm("" : "+r"(out));
    V done[kSquares][kOut];
    unrolled<kSquares>([&](auto square) TACHY_INLINED {
      V row[kIn];
      unrolled<kIn>([&](auto j) TACHY_INLINED { row[j] = half(square, j, i); });
      kLine(row, done[square]);
    });
    unrolled<kOut>([&](auto j) TACHY_INLINED {
      float* place = out + j * to.column_stride;
      store(kSquares == 1 ? done[0][j] : paired(done[0][j], done[kSquares - 1][j]), place);
      if (ahead != 0) prefetch_for_write(place + ahead);
    });
  }
}

template <int kIn, int kOut, Line<kIn, kOut> kLine, int kSquares>
void transform(Square<const float> from, int64_t pair_offset, Square<float> to, int64_t channels,
               int64_t panel_stride) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    V half[kSquares][kIn][kOut];
    for (int square = 0; square < kSquares; ++square)
      transform_columns<kIn, kOut, kLine>(from.moved(square * pair_offset + c), half[square]);
    transform_rows<kIn, kOut, kLine, kSquares>(
        [&](int square, int j, int i) TACHY_INLINED { return half[square][j][i]; },
        to.moved(c / kPanel * panel_stride + c % kPanel), kIn < kOut && c % kMaxLanes == 0 ? kPanel : 0);
  }
}

/// ChannelNorm on a vector of channels, with the same bits.
struct VectorNorm {
  template <class... Part>
  HWY_INLINE VectorNorm(const ChannelNorm<float>& norm, int64_t c, Part... part)
      : mean(load(norm.mean + c, part...)),
        scale(load(norm.scale + c, part...)),
        bias(load(norm.bias + c, part...)) {}

  HWY_INLINE V operator()(V x) const { return Add(Mul(Sub(x, mean), scale), bias); }

  V mean, scale, bias;
};

/// Applies the sink's ops to the vectors `y` of channels from c on, which belong at the offsets `at`.
template <int kCount, class... Part>
HWY_INLINE void write_vectors(const ImageSink& sink, V (&y)[kCount], const int64_t (&at)[kCount], int64_t c,
                              Part... part) {
  const auto each = [&](const auto& op) TACHY_INLINED {
    unrolled<kCount>([&](auto i) TACHY_INLINED { y[i] = op(y[i], at[i] + c); });
  };
  if (sink.bias != nullptr)
    each([bias = load(sink.bias + c, part...)](V x, int64_t) TACHY_INLINED { return Add(x, bias); });
  if (sink.addend != nullptr)
    each([&](V x, int64_t place) TACHY_INLINED { return Add(x, load(sink.addend + place, part...)); });
  if (sink.norm)
    each([norm = VectorNorm(sink.norm, c, part...)](V x, int64_t) TACHY_INLINED { return norm(x); });
  if (sink.relu) each([](V x, int64_t) TACHY_INLINED { return relu(x); });
  if (sink.gate != nullptr)
    each([&](V x, int64_t place) TACHY_INLINED { return relu_grad(x, load(sink.gate + place, part...)); });
  unrolled<kCount>([&](auto i) TACHY_INLINED { store(y[i], sink.pixels + at[i] + c, part...); });
}

/// Transforms the channels from `begin` to `end` of pixel column x of a run of tiles.
template <int kIn, int kOut, Line<kIn, kOut> kLine>
HWY_INLINE void read_column(const TileRun& run, const ImageSource& source, int64_t x, int64_t begin,
                            int64_t end, V (*out)[kOut]) {
  const int64_t row_stride = run.width * run.pitch;
  const int64_t corner = run.top * row_stride + x * run.pitch;
  const bool inside = source.pixels != nullptr && x >= 0 && x < run.width;
  const uint64_t height = inside ? run.height : 0;
  const auto read = [&](auto normalises, auto is_whole, int64_t c, auto... part) TACHY_INLINED {
    V column[kIn];
    const auto gather = [&](const auto& prepare) TACHY_INLINED {
      int64_t at = corner + c;
      asm("" : "+r"(at));
      unrolled<kIn>([&](auto i) TACHY_INLINED {
        const bool has_row = is_whole || static_cast<uint64_t>(run.top + i) < height;
        column[i] = HWY_LIKELY(has_row) ? prepare(load(source.pixels + at, part...)) : zero();
        at += row_stride;
      });
    };
    if (normalises) {
      gather([norm = VectorNorm(source.norm, c, part...)](V pixel)
                 TACHY_INLINED { return relu(norm(pixel)); });
    } else {
      gather([](V pixel) TACHY_INLINED { return pixel; });
    }
    kLine(column, *out++);
  };
  const bool normalises = source.norm.mean != nullptr;
  if (inside && !normalises && run.top >= 0 && run.top + kIn <= run.height) {
#pragma GCC unroll 1
    for (; begin + kLanes <= end; begin += kLanes) read(std::false_type(), std::true_type(), begin);
  }
  for_each_vector(begin, end, [&](int64_t c, auto... part) TACHY_INLINED {
    read(normalises, std::false_type(), c, part...);
  });
}

/// Adjacent tiles overlap, so they share their transformed columns through a small ring buffer.
template <int kIn, int kOut, Line<kIn, kOut> kLine, int kSquares>
void read_tiles(const TileRun& given, const ImageSource* sources, const PointRows<float>& points) {
  constexpr int64_t kChannels = kIn > 6 ? 32 : 64;
  const TileRun run = given;
  V ring[kIn][kSquares][kChannels / kLanes][kOut];
  for (int64_t begin = 0; begin < run.channels; begin += kChannels) {
    const int64_t end = std::min(begin + kChannels, run.channels);
    for (int64_t tile = 0, next = 0; tile < run.count; ++tile) {
      for (; next < tile * run.step + kIn; ++next) {
#pragma GCC unroll 1
        for (int square = 0; square < kSquares; ++square) {
          read_column<kIn, kOut, kLine>(run, ImageSource(sources[square]), run.left + next, begin, end,
                                        ring[next % kIn][square]);
        }
      }
      int places[kIn];
      unrolled<kIn>([&](auto j) TACHY_INLINED { places[j] = static_cast<unsigned>(next + j) % kIn; });
      for (int64_t c = begin, v = 0; c < end; c += kLanes, ++v) {
        transform_rows<kIn, kOut, kLine, kSquares>(
            [&](int square, int j, int i) TACHY_INLINED { return ring[places[j]][square][v][i]; },
            points.first.moved(tile * points.tile_stride + c / kPanel * points.panel_stride + c % kPanel),
            c % kMaxLanes == 0 ? points.tile_stride : 0);
      }
    }
  }
}

/// The first tile may start one pixel before the image.
template <int kIn, int kOut, Line<kIn, kOut> kLine>
void write_tiles(const TileRun& given, const PointRows<const float>& points, const ImageSink& target) {
  const TileRun run = given;
  const ImageSink sink = target;
  const int64_t first_row = std::max<int64_t>(-run.top, 0);
  const int64_t end_row = std::min<int64_t>(run.height - run.top, kOut);
  for (int64_t tile = 0, left = run.left; tile < run.count; ++tile, left += kOut) {
    const bool is_inside = left >= 0 && left + kOut <= run.width;
    for_each_vector(0, run.channels, [&](int64_t c, auto... part) TACHY_INLINED {
      V half[kIn][kOut];
      transform_columns<kIn, kOut, kLine>(points.first.moved(tile * points.tile_stride + c), half,
                                          c % kMaxLanes == 0 ? kMaxLanes : 0);
#pragma GCC unroll 1
      for (int64_t i = first_row; i < end_row; ++i) {
        V row[kIn];
        V done[kOut];
        unrolled<kIn>([&](auto j) TACHY_INLINED { row[j] = half[j][i]; });
        kLine(row, done);
        int64_t corner = ((run.top + i) * run.width + left) * run.pitch;
        asm("" : "+r"(corner));
        int64_t at[kOut];
        unrolled<kOut>([&](auto j) TACHY_INLINED { at[j] = corner + j * run.pitch; });
        if (HWY_UNLIKELY(!is_inside)) {  // a pixel beyond an edge repeats its neighbour
          const auto repeat = [&](int from, int to) TACHY_INLINED {
            done[to] = done[from];
            at[to] = at[from];
          };
          unrolled<kOut - 1>([&](auto j) TACHY_INLINED {
            if (left + j + 1 >= run.width) repeat(j, j + 1);
          });
          if (left < 0) repeat(1, 0);
        }
        write_vectors(sink, done, at, c, part...);
      }
    });
  }
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
