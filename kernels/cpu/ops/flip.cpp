#include <algorithm>

#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

/// Along any other axis, the decomposition copies whole rows.
bool fits_flip_kernel(const OpCall& call) {
  const Layout& x = call.inputs.front();
  return x.dtype == compute_type(x.dtype) && AroundAxis(x.shape, axis_of(call.attrs)).inner == 1;
}

KernelPtr bind_flip(const OpCall& call) {
  const AroundAxis a(call.inputs.front().shape, axis_of(call.attrs));
  return make_dense_kernel(call, [a]<class T>(Operands x, T) {
    parallel_ranges(a.outer * a.size, 1 << 15, [&](int64_t begin, int64_t end) {
      with_wide_vectors([=, size = a.size, in = x.at<T>(0), out = x.at<T>(1)] {
        for (int64_t row = begin / size * size; row < end; row += size) {
          const int64_t first = std::max(begin, row);
          const int64_t last = std::min(end, row + size);
          std::reverse_copy(in + first, in + last, out + 2 * row + size - last);
        }
      });
    });
  });
}

}  // namespace tachy::cpu
