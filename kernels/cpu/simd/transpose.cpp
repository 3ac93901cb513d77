// Transposed copies, in registers. The last vector of a row overlaps the one before, so none needs a mask.

#include <tachy/kernels/cpu/simd/transpose.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/transpose.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

template <class T>
bool transpose(const void* /*from*/, int64_t /*from_stride*/, void* /*to*/, int64_t /*to_stride*/,
               int64_t /*height*/, int64_t /*width*/) {
  return false;
}

#else

/// The elements in a block of 16 bytes, which is as far as the fast shuffles reach.
template <class T>
constexpr int kPerBlock = 16 / sizeof(T);

/// A vector of blocks that lie `step` elements apart.
template <class D, class T>
HWY_INLINE Vec<D> load_blocks(D tag, const T* from, int64_t step) {
  constexpr int64_t kBlocks = MaxLanes(D()) / kPerBlock<T>;
  if constexpr (kBlocks == 1) {
    return LoadU(tag, from);
  } else {
    return Combine(tag, load_blocks(Half<D>(), from + kBlocks / 2 * step, step),
                   load_blocks(Half<D>(), from, step));
  }
}

/// Transposes one block of each of as many rows as a vector has lanes.
template <class D, class T>
HWY_INLINE void transpose_blocks(D tag, const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int kCount = kPerBlock<T>;
  Vec<D> rows[kCount];
  unrolled<kCount>([&](auto i) TACHY_INLINED {
    rows[i] = load_blocks(tag, from + i * from_stride, kCount * from_stride);
  });
  unrolled<hwy::FloorLog2(kCount)>([&](auto /*round*/) TACHY_INLINED {
    Vec<D> mixed[kCount];
    unrolled<kCount / 2>([&](auto i) TACHY_INLINED {
      mixed[2 * i] = InterleaveLower(tag, rows[i], rows[i + kCount / 2]);
      mixed[2 * i + 1] = InterleaveUpper(tag, rows[i], rows[i + kCount / 2]);
    });
    unrolled<kCount>([&](auto i) TACHY_INLINED { rows[i] = mixed[i]; });
  });
  unrolled<kCount>([&](auto i) TACHY_INLINED { StoreU(rows[i], tag, to + i * to_stride); });
}

/// It goes down the matrix one cache line wide, with narrower vectors if the height demands them.
template <class D, class T>
void transpose_matrix(D tag, const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t height,
                      int64_t width) {
  constexpr int64_t kRows = MaxLanes(D());
  constexpr int64_t kLine = 4 * kPerBlock<T>;
  if constexpr (kRows > kPerBlock<T>) {
    if (height < kRows) return transpose_matrix(Half<D>(), from, from_stride, to, to_stride, height, width);
  }
  for (int64_t line = 0; line < width; line += kLine) {
    for (int64_t i = 0; i < height; i += kRows) {
      const int64_t row = std::min(i, height - kRows);
      for (int64_t j = line; j < std::min(width, line + kLine); j += kPerBlock<T>) {
        const int64_t column = std::min(j, width - kPerBlock<T>);
        transpose_blocks(tag, from + row * from_stride + column, from_stride, to + column * to_stride + row,
                         to_stride);
      }
    }
  }
}

/// Copies `count` pixels of kChannels adjacent elements into planes that are `stride` apart, or back.
template <int kChannels, class D, class T>
void transpose_pixels(D tag, const T* from, T* to, int64_t stride, int64_t count, bool into_planes) {
  constexpr int64_t kPixels = MaxLanes(D());
  for (int64_t i = 0; i < count; i += kPixels) {
    const int64_t first = std::min(i, count - kPixels);
    Vec<D> v[kChannels];
    if (into_planes) {
      const T* pixels = from + first * kChannels;
      if constexpr (kChannels == 2) LoadInterleaved2(tag, pixels, v[0], v[1]);
      if constexpr (kChannels == 3) LoadInterleaved3(tag, pixels, v[0], v[1], v[2]);
      if constexpr (kChannels == 4) LoadInterleaved4(tag, pixels, v[0], v[1], v[2], v[3]);
      unrolled<kChannels>([&](auto c) TACHY_INLINED { StoreU(v[c], tag, to + c * stride + first); });
    } else {
      T* pixels = to + first * kChannels;
      unrolled<kChannels>([&](auto c) TACHY_INLINED { v[c] = LoadU(tag, from + c * stride + first); });
      if constexpr (kChannels == 2) StoreInterleaved2(v[0], v[1], tag, pixels);
      if constexpr (kChannels == 3) StoreInterleaved3(v[0], v[1], v[2], tag, pixels);
      if constexpr (kChannels == 4) StoreInterleaved4(v[0], v[1], v[2], v[3], tag, pixels);
    }
  }
}

template <class T>
bool transpose(const void* source, int64_t from_stride, void* target, int64_t to_stride, int64_t height,
               int64_t width) {
  constexpr CappedTag<T, kMaxLanes> kTag;
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(target);
  const int64_t channels = std::min(height, width);
  if (channels >= kPerBlock<T>) {
    transpose_matrix(kTag, from, from_stride, to, to_stride, height, width);
    return true;
  }
  const bool into_planes = width < height;
  const int64_t count = std::max(height, width);
  if ((into_planes ? from_stride : to_stride) != channels || count < kMaxLanes) return false;
  bool is_done = false;
  unrolled<std::min(5, kPerBlock<T>)>([&](auto known) TACHY_INLINED {
    if constexpr (known > 1) {
      if (channels != known) return;
      transpose_pixels<known>(kTag, from, to, into_planes ? to_stride : from_stride, count, into_planes);
      is_done = true;
    }
  });
  return is_done;
}

#endif

}  // namespace

const TransposeKernels kTransposeKernels{
    {transpose<uint8_t>, transpose<uint16_t>, transpose<uint32_t>, transpose<uint64_t>}};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(TransposeKernels, transpose_kernels, kTransposeKernels)
#endif
