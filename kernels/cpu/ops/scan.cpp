// The ops that walk along one axis in order: argmax, argmin and cumsum.

#include <array>

#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// The most lines along the axis that are walked side by side.
constexpr int64_t kScanStrip = 512;

/// Calls `walk(outer, first, count)` on all threads, for each strip of `count` adjacent lines.
template <class Walk>
void for_each_scan_strip(const AroundAxis& a, const Walk& walk) {
  // One long strip is halved, so that it has work for two threads.
  const bool is_halved = a.outer == 1 && a.inner >= 128 && a.size * a.inner >= 1 << 16;
  const int64_t width = std::min(kScanStrip, is_halved ? round_up(a.inner / 2, 16) : a.inner);
  const int64_t strips = divide_up(a.inner, width);
  parallel_ranges(a.outer * strips, divide_up(1 << 14, a.size * width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; strips == 1 && i < end; ++i) walk(i, 0, width);
    for (int64_t i = begin; strips > 1 && i < end; ++i)
      walk(i / strips, i % strips * width, std::min(width, a.inner - i % strips * width));
  });
}

/// The first position of `wanted` or of a NaN. The row must have one.
template <class T>
int64_t first_position(const T* row, int64_t size, T wanted) {
  constexpr int64_t kBlock = 32;
  const auto is_match = [&](int64_t i) { return static_cast<int>(row[i] == wanted) | is_nan(row[i]); };
  int64_t i = 0;
  for (; i + kBlock < size; i += kBlock) {
    int matches = 0;
#pragma GCC unroll 1
    for (int64_t k = 0; k < kBlock; ++k) matches |= is_match(i + k);
    if (matches != 0) break;
  }
  while (i + 1 < size && is_match(i) == 0) ++i;
  return i;
}

template <class T>
void first_positions(const AroundAxis& a, const T* values, const T* extremes, int64_t* positions) {
  for_each_scan_strip(a, [&](int64_t outer, int64_t first, int64_t count) {
    const T* x = values + outer * a.size * a.inner + first;
    const T* wanted = extremes + outer * a.inner + first;
    int64_t* out = positions + outer * a.inner + first;
    if (a.inner == 1) {
      *out = first_position(x, a.size, *wanted);
      return;
    }
    with_wide_vectors([=, size = a.size, inner = a.inner] {
      std::fill_n(out, count, 0);
      // Going backward, the first match is written last. Most rows have none, and need no store.
      for (int64_t k = size - 1; k >= 0; --k) {
        const T* row = x + k * inner;
        const auto is_match = [&](int64_t i) {
          return static_cast<int>(row[i] == wanted[i]) | is_nan(row[i]);
        };
        int matches = 0;
        for (int64_t i = 0; i < count; ++i) matches |= is_match(i);
        for (int64_t i = 0; matches != 0 && i < count; ++i) out[i] = is_match(i) != 0 ? k : out[i];
      }
    });
  });
}

/// Finds the extremes with the kernel of `op`, and then their first positions.
KernelPtr bind_arg_extreme(const OpCall& call, const detail::OpDef& op) {
  const Layout input = Layout::dense(call.inputs[0].shape, compute_type(call.inputs[0].dtype));
  const Layout extremes = Layout::dense(call.outputs[0].shape, input.dtype);
  const AroundAxis a(input.shape, call.attrs.as<detail::ReduceAttrs>().axes.front());
  const std::shared_ptr reduce(bind_kernel({op, call.attrs, {input}, {extremes}}));
  const size_t bytes = detail::aligned(extremes.extent_bytes());
  const auto bind = [&]<class T>(T) {
    return make_kernel(bytes + reduce->workspace_bytes(), [=](Operands x, void* workspace) {
      void* const operands[] = {x[0], workspace};
      reduce->run(operands, static_cast<std::byte*>(workspace) + bytes);
      first_positions(a, x.at<T>(0), static_cast<const T*>(workspace), x.at<int64_t>(1));
    });
  };
  return staged_dense(call, with_compute_type(input.dtype, bind));
}

}  // namespace

KernelPtr bind_argmax(const OpCall& call) { return bind_arg_extreme(call, detail::ops::max); }
KernelPtr bind_argmin(const OpCall& call) { return bind_arg_extreme(call, detail::ops::min); }

KernelPtr bind_cumsum(const OpCall& call) {
  const AroundAxis a(call.inputs.front().shape, call.attrs.as<detail::CumsumAttrs>().axis);
  const bool reverse = call.attrs.as<detail::CumsumAttrs>().reverse;
  const int64_t start = reverse ? (a.size - 1) * a.inner : 0;
  const int64_t step = reverse ? -a.inner : a.inner;
  return make_dense_kernel(call, [=]<class T>(Operands operands, T) {
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
    for_each_scan_strip(a, [&](int64_t outer, int64_t first, int64_t count) {
      const T* x = operands.at<T>(0) + outer * a.size * a.inner + first + start;
      T* out = operands.at<T>(1) + outer * a.size * a.inner + first + start;
      if (count == 1) {
        Total total = 0;
        for (int64_t k = 0; k < a.size; ++k)
          out[k * step] = static_cast<T>(total = plus<Total>(total, x[k * step]));
        return;
      }
      with_wide_vectors([=, size = a.size] {
        std::array<Total, kScanStrip> totals;
        std::fill_n(totals.begin(), count, 0);
        for (int64_t k = 0; k < size; ++k) {
          for (int64_t i = 0; i < count; ++i)
            out[k * step + i] = static_cast<T>(totals[i] = plus<Total>(totals[i], x[k * step + i]));
        }
      });
    });
  });
}

}  // namespace tachy::cpu
