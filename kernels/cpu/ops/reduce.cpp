#include <array>
#include <cmath>

#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/reduce.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Fn;

/// Elements per task of the thread pool.
constexpr int64_t kReduceGrain = 1 << 15;

/// The input seen as a dense [outer, size, inner], and the layout that makes it so.
struct Reduction {
  explicit Reduction(const OpCall& call) {
    const Layout& x = call.inputs.front();
    const std::vector<int64_t>& axes = call.attrs.as<detail::ReduceAttrs>().axes;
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
    // The reduced axes are not adjacent, so the staging copy moves them last.
    outer *= std::exchange(inner, 1);
    int64_t strides[] = {size, 1};
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      int64_t& stride = strides[std::ranges::count(axes, axis)];
      input.strides[axis] = std::exchange(stride, stride * x.shape[axis]);
    }
  }

  /// staged(), for a kernel that reads `input` and writes a dense result of type `dtype`.
  KernelPtr stage(const OpCall& call, DType dtype, KernelPtr kernel) const {
    return staged(call, {input, Layout::dense(call.outputs.front().shape, dtype)}, std::move(kernel));
  }

  /// The position of the first input element of result i.
  int64_t start_of(int64_t i) const { return i / inner * size * inner + i % inner; }

  Layout input;
  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};

/// Reduces pairwise, so that the rounding error of a sum grows with the logarithm of its length.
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
KernelPtr fold_kernel(const Reduction& r, const FoldKernels& vector) {
  const int64_t grain = std::max<int64_t>(kReduceGrain / std::max<int64_t>(r.size, 1), 1);
  const bool is_float = r.input.dtype == DType::float32;
  if (is_float && r.inner == 1 && r.size >= 16) {
    return make_kernel([r, grain, row = vector.row](Operands x) {
      parallel_ranges(r.outer, grain, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) x.at<float>(1)[i] = row(x.at<float>(0) + i * r.size, r.size);
      });
    });
  }
  if (is_float && r.inner > 1 && r.size > 0) {
    const int64_t width = std::min(r.inner, round_up(grain, 64));
    const int64_t strips = divide_up(r.inner, width);
    return make_kernel([r, grain, width, strips, columns = vector.columns](Operands x) {
      parallel_ranges(r.outer * strips, std::max<int64_t>(grain / width, 1), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t outer = i / strips;
          const int64_t first = i % strips * width;
          columns(x.at<float>(0) + outer * r.size * r.inner + first, r.size, r.inner,
                  std::min(width, r.inner - first), x.at<float>(1) + outer * r.inner + first);
        }
      });
    });
  }
  return with_compute_type(r.input.dtype, [&]<class T>(T) {
    return make_kernel([r, grain](Operands x) {
      parallel_ranges(r.outer, grain / r.inner + 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          for (int64_t j = 0; j < r.inner; ++j) {
            x.at<T>(1)[i * r.inner + j] = fold<kFn>(x.at<T>(0) + i * r.size * r.inner + j, r.size, r.inner);
          }
        }
      });
    });
  });
}

template <Fn kFn>
KernelPtr bind_fold(const OpCall& call, const FoldKernels& vector) {
  const Reduction r(call);
  return r.stage(call, r.input.dtype, fold_kernel<kFn>(r, vector));
}

/// Turns sums into means. A sum that is not finite may only have overflowed, so its terms are divided first.
template <class T>
void divide_sums(const Reduction& r, const T* x, T* sums) {
  const auto count = static_cast<double>(r.size);
  for (int64_t i = 0; i < r.outer * r.inner; ++i) {
    double mean = sums[i] / count;
    if (!std::isfinite(sums[i])) {
      const T* terms = x + r.start_of(i);
      mean = 0;
      for (int64_t k = 0; k < r.size; ++k) mean += terms[k * r.inner] / count;
    }
    sums[i] = static_cast<T>(mean);
  }
}

/// The sum of squares. A fixed number of partial sums lets it vectorise with the same bits at any width.
double squares_of_row(const float* x, int64_t count) {
  constexpr int64_t kSums = 16;
  double total = 0;
  int64_t i = 0;
  if (count >= kSums) {
    std::array<double, kSums> sums{};
    for (; i + kSums <= count; i += kSums) {
      for (int64_t j = 0; j < kSums; ++j) sums[j] += double{x[i + j]} * x[i + j];
    }
    for (const double each : sums) total += each;
  }
  for (; i < count; ++i) total += double{x[i]} * x[i];
  return total;
}

/// Computes the results of mean_square from `begin` up to `end`.
void mean_squares(const Reduction& r, const float* x, double divisor, double* out, int64_t begin,
                  int64_t end) {
  for (int64_t i = begin; r.inner == 1 && i < end; ++i) out[i] = squares_of_row(x + i * r.size, r.size);
  for (int64_t i = begin; r.inner > 1 && i < end;) {
    const int64_t columns = std::min(end - i, r.inner - i % r.inner);
    std::fill_n(out + i, columns, 0);
    for (int64_t k = 0; k < r.size; ++k) {
      const float* row = x + r.start_of(i) + k * r.inner;
      for (int64_t j = 0; j < columns; ++j) out[i + j] += double{row[j]} * row[j];
    }
    i += columns;
  }
  for (int64_t i = begin; i < end; ++i) out[i] /= divisor;
}

template <class Better>
KernelPtr bind_arg_extreme(const OpCall& call) {
  const Reduction r(call);
  const auto bind = [&]<class T>(T) {
    return make_kernel([r](Operands x) {
      for (int64_t i = 0; i < r.outer * r.inner; ++i) {
        const T* values = x.at<T>(0) + r.start_of(i);
        int64_t best = 0;
        for (int64_t k = 1; k < r.size && !std::isnan(values[best * r.inner]); ++k) {
          if (Better()(values[k * r.inner], values[best * r.inner]) || std::isnan(values[k * r.inner]))
            best = k;
        }
        x.at<int64_t>(1)[i] = best;
      }
    });
  };
  return r.stage(call, DType::int64, with_compute_type(r.input.dtype, bind));
}

}  // namespace

KernelPtr bind_sum(const OpCall& call) { return bind_fold<Fn::add>(call, reduce_kernels().sum); }
KernelPtr bind_max(const OpCall& call) { return bind_fold<Fn::maximum>(call, reduce_kernels().max); }
KernelPtr bind_min(const OpCall& call) { return bind_fold<Fn::minimum>(call, reduce_kernels().min); }
KernelPtr bind_argmax(const OpCall& call) { return bind_arg_extreme<std::greater<>>(call); }
KernelPtr bind_argmin(const OpCall& call) { return bind_arg_extreme<std::less<>>(call); }

KernelPtr bind_mean(const OpCall& call) {
  const Reduction r(call);
  const std::shared_ptr sum(fold_kernel<Fn::add>(r, reduce_kernels().sum));
  return r.stage(call, r.input.dtype, make_kernel([r, sum](Operands x) {
                   sum->run(x.addresses, nullptr);
                   r.input.dtype == DType::float32 ? divide_sums(r, x.at<float>(0), x.at<float>(1))
                                                   : divide_sums(r, x.at<double>(0), x.at<double>(1));
                 }));
}

KernelPtr bind_mean_square(const OpCall& call) {
  const Reduction r(call);
  const int64_t grain = round_up(kReduceGrain / std::max<int64_t>(r.size, 1) + 1, r.inner > 1 ? 64 : 1);
  const auto run = [r, grain,
                    divisor = call.attrs.as<detail::ReduceAttrs>().divisor.value_or(1)](Operands x) {
    parallel_ranges(r.outer * r.inner, grain, [&](int64_t begin, int64_t end) {
      with_wide_vectors([&] { mean_squares(r, x.at<float>(0), divisor, x.at<double>(1), begin, end); });
    });
  };
  return r.stage(call, DType::float64, make_kernel(run));
}

KernelPtr bind_cumsum(const OpCall& call) {
  const AroundAxis a(call.inputs.front().shape, call.attrs.as<detail::CumsumAttrs>().axis);
  const bool reverse = call.attrs.as<detail::CumsumAttrs>().reverse;
  return make_dense_kernel(call, [a, reverse]<class T>(Operands x, T) {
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
}

}  // namespace tachy::cpu
