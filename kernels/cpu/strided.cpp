#include <bit>
#include <utility>

#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cpu/simd/transpose.h>
#include <tachy/kernels/cpu/strided.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

using namespace kernels;

namespace {

/// Elements per tile, and so per task of the thread pool.
constexpr int64_t kCopyArea = 1 << 14;

template <class From, class To>
void copy_tile(const void* source, const MatrixStrides& from_strides, void* target,
               const MatrixStrides& to_strides, int64_t rows, int64_t columns) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  MatrixStrides in = from_strides;
  MatrixStrides out = to_strides;
  if (in.row == columns * in.column && out.row == columns * out.column) columns *= std::exchange(rows, 1);
  if constexpr (std::is_same_v<From, To>) {
    if (const bool reads_rows = in.column == 1 && out.row == 1;
        rows > 1 && (reads_rows || (in.row == 1 && out.column == 1))) {
      const Transpose transpose = transpose_kernels().by_size[std::countr_zero(sizeof(To))];
      if (reads_rows ? transpose(from, in.row, to, out.column, rows, columns)
                     : transpose(from, in.column, to, out.row, columns, rows))
        return;
    }
  }
  // Pixels of bytes are split into planes first, and then converted a plane at a time.
  if constexpr (std::is_same_v<From, uint8_t> && !std::is_same_v<From, To>) {
    if (in.row == 1 && in.column > 1 && rows > 1 && rows * columns <= kCopyArea) {
      From planes[kCopyArea];
      copy_tile<From, From>(from, in, planes, {columns, 1}, rows, columns);
      return copy_tile<From, To>(planes, {columns, 1}, to, out, rows, columns);
    }
  }
  // A short inner loop is mostly overhead, so swap the two loops.
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(in.row, in.column);
    std::swap(out.row, out.column);
  }
  if (out.column == 1 && in.column <= 1) {
    return with_wide_vectors([=] {
      for (int64_t row = 0; row < rows; ++row) {
        const From* __restrict first = from + row * in.row;
        To* __restrict result = to + row * out.row;
        if (in.column == 0) {
          std::fill_n(result, columns, convert<To>(*first));
        } else {
          for (int64_t i = 0; i < columns; ++i) result[i] = convert<To>(first[i]);
        }
      }
    });
  }
  for (int64_t row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i)
      to[row * out.row + i * out.column] = convert<To>(from[row * in.row + i * in.column]);
  }
}

}  // namespace

// Bools are read as bytes, since the compiler vectorises only those.
TileCopy tile_copy(DType from, DType to) {
  if (from == DType::boolean && to == from) to = DType::uint8;
  return with_type(from, [&]<class From>(From) {
    using Read = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
    return with_type(to, []<class To>(To) -> TileCopy { return copy_tile<Read, To>; });
  });
}

StridedCopy::StridedCopy(const Layout& from, const Layout& to)
    : tiles_(from.shape, {from.strides, to.strides}),
      copy_(tile_copy(from.dtype, to.dtype)),
      from_size_(static_cast<int64_t>(size_of(from.dtype))),
      to_size_(static_cast<int64_t>(size_of(to.dtype))) {
  tiles_.cut(kCopyArea);
  if (tiles_.count() > 1)
    grain_ = from.numel() < 2 * kCopyArea ? tiles_.count() : kCopyArea / (tiles_.rows() * tiles_.columns());
}

void StridedCopy::operator()(const void* from, void* to) const {
  parallel_ranges(tiles_.count(), grain_, [&](int64_t begin, int64_t end) {
    tiles_.for_each(begin, end, [&](const Tiles::Tile& tile) {
      copy_(static_cast<const std::byte*>(from) + tiles_.offset(tile, 0) * from_size_, tiles_.strides(0),
            static_cast<std::byte*>(to) + tiles_.offset(tile, 1) * to_size_, tiles_.strides(1), tile.rows,
            tile.columns);
    });
  });
}

}  // namespace tachy::cpu
