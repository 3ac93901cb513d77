#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Fn;

/// Elements to a task.
constexpr int64_t kGrain = 1 << 15;

/// The input seen as a dense [outer, size, inner], and the layout that makes it so.
struct Reduction {
  explicit Reduction(const OpCall& call) {
    const Layout& x = call.inputs.front();
    const std::vector<int64_t>& axes = call.attrs.ints;
    input = Layout::dense(x.shape, compute_type(x.dtype));
    bool adjacent = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape[axis] == 1) continue;
      if (std::ranges::count(axes, axis) > 0) {
        adjacent &= inner == 1;
        size *= x.shape[axis];
      } else {
        (size == 1 ? outer : inner) *= x.shape[axis];
      }
    }
    if (adjacent) return;
    // The copy puts the reduced axes last.
    outer *= std::exchange(inner, 1);
    int64_t strides[] = {size, 1};
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      int64_t& stride = strides[std::ranges::count(axes, axis)];
      input.strides[axis] = std::exchange(stride, stride * x.shape[axis]);
    }
  }

  KernelPtr stage(const OpCall& call, KernelPtr kernel) const {
    const Layout& output = call.outputs.front();
    return staged(call, {input, Layout::dense(output.shape, compute_type(output.dtype))}, std::move(kernel));
  }

  Layout input;
  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};

/// By halves, so that the rounding of a sum grows with the logarithm of its length.
template <Fn kFn, class T>
T fold(const T* x, int64_t count, int64_t stride) {
  if (count > 128) {
    const int64_t half = count / 2;
    return evaluate<kFn>(fold<kFn>(x, half, stride), fold<kFn>(x + half * stride, count - half, stride), T());
  }
  T total = count > 0 ? x[0] : 0;
  for (int64_t i = 1; i < count; ++i) total = evaluate<kFn>(total, x[i * stride], T());
  return total;
}

template <Fn kFn>
KernelPtr bind_fold(const OpCall& call, const FoldKernels& vector) {
  const Reduction r(call);
  const int64_t grain = std::max<int64_t>(kGrain / std::max<int64_t>(r.size, 1), 1);
  const bool is_float = r.input.dtype == DType::float32;
  if (is_float && r.inner == 1 && r.size >= 16) {
    return r.stage(call, make_kernel([r, grain, row = vector.row](Operands x) {
                     parallel_ranges(r.outer, grain, [&](int64_t begin, int64_t end) {
                       for (int64_t i = begin; i < end; ++i)
                         x.at<float>(1)[i] = row(x.at<float>(0) + i * r.size, r.size);
                     });
                   }));
  }
  if (is_float && r.inner > 1 && r.size > 0) {
    const int64_t width = std::min(r.inner, (grain + 63) / 64 * 64);
    const int64_t strips = (r.inner + width - 1) / width;
    return r.stage(call, make_kernel([r, grain, width, strips, columns = vector.columns](Operands x) {
                     parallel_ranges(r.outer * strips, std::max<int64_t>(grain / width, 1),
                                     [&](int64_t begin, int64_t end) {
                                       for (int64_t i = begin; i < end; ++i) {
                                         const int64_t outer = i / strips;
                                         const int64_t first = i % strips * width;
                                         columns(x.at<float>(0) + outer * r.size * r.inner + first, r.size,
                                                 r.inner, std::min(width, r.inner - first),
                                                 x.at<float>(1) + outer * r.inner + first);
                                       }
                                     });
                   }));
  }
  return r.stage(call, with_compute_type(r.input.dtype, [&]<class T>(T) {
                   return make_kernel([r, grain](Operands x) {
                     parallel_ranges(r.outer, grain / r.inner + 1, [&](int64_t begin, int64_t end) {
                       for (int64_t i = begin; i < end; ++i) {
                         for (int64_t j = 0; j < r.inner; ++j) {
                           x.at<T>(1)[i * r.inner + j] =
                               fold<kFn>(x.at<T>(0) + i * r.size * r.inner + j, r.size, r.inner);
                         }
                       }
                     });
                   });
                 }));
}

template <class Better>
KernelPtr bind_position(const OpCall& call) {
  const Reduction r(call);
  return r.stage(
      call, with_compute_type(r.input.dtype, [&]<class T>(T) {
        return make_kernel([r](Operands x) {
          for (int64_t i = 0; i < r.outer * r.inner; ++i) {
            const T* values = x.at<T>(0) + i / r.inner * r.size * r.inner + i % r.inner;
            int64_t best = 0;
            for (int64_t k = 1; k < r.size && !std::isnan(values[best * r.inner]); ++k) {
              if (Better()(values[k * r.inner], values[best * r.inner]) || std::isnan(values[k * r.inner]))
                best = k;
            }
            x.at<int64_t>(1)[i] = best;
          }
        });
      }));
}

}  // namespace

KernelPtr bind_sum(const OpCall& call) { return bind_fold<Fn::add>(call, simd().reduce->sum); }
KernelPtr bind_max(const OpCall& call) { return bind_fold<Fn::maximum>(call, simd().reduce->max); }
KernelPtr bind_min(const OpCall& call) { return bind_fold<Fn::minimum>(call, simd().reduce->min); }
KernelPtr bind_argmax(const OpCall& call) { return bind_position<std::greater<>>(call); }
KernelPtr bind_argmin(const OpCall& call) { return bind_position<std::less<>>(call); }

KernelPtr bind_cumsum(const OpCall& call) {
  const AroundAxis a(call.inputs.front().shape, call.attrs.ints[0]);
  const bool reverse = call.attrs.ints[1] != 0;
  return staged_dense(call, with_compute_type(call.inputs.front().dtype, [&]<class T>(T) {
                        return make_kernel([a, reverse](Operands x) {
                          for (int64_t i = 0; i < a.outer * a.inner; ++i) {
                            const int64_t first = i / a.inner * a.size * a.inner + i % a.inner;
                            std::conditional_t<std::is_integral_v<T>, T, double> total = 0;
                            for (int64_t k = 0; k < a.size; ++k) {
                              const int64_t at = first + (reverse ? a.size - 1 - k : k) * a.inner;
                              total = plus<decltype(total)>(total, x.at<T>(0)[at]);
                              x.at<T>(1)[at] = static_cast<T>(total);
                            }
                          }
                        });
                      }));
}

}  // namespace tachy::cpu
