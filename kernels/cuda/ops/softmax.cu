// Softmax, its logarithm and the cross-entropy: a group of threads to a row.

#include <limits>

#include <tachy/core/ops/softmax.h>
#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cuda/device/groups.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {

enum class Result : uint8_t { softmax, log_softmax, cross_entropy };

/// The arguments of a softmax along axis 1 of a dense [rows / inner, size, inner].
struct Rows {
  Array input;
  Array output;
  const int64_t* labels;
  Fault* fault;
  int64_t rows, size, inner;
  Groups groups;
  Result result;
  double smoothing;
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2) normalise_rows(const __grid_constant__ Rows p) {
  const int64_t row = p.groups.item();
  const int64_t size = row < p.rows ? p.size : 0;
  const int64_t start = row / p.inner * p.size * p.inner + row % p.inner;
  const auto x = [&](int64_t k) { return p.input.get<T>(start + k * p.inner); };
  const auto larger = [](T a, T b) { return evaluate<detail::Fn::maximum>(a, b, b); };

  T greatest = -std::numeric_limits<T>::infinity();
  for (int64_t k = p.groups.first(); k < size; k += p.groups.step()) greatest = larger(greatest, x(k));
  greatest = p.groups.reduce(greatest, larger);
  const auto shifted = [&](int64_t k) { return evaluate<detail::Fn::sub_or_zero>(x(k), greatest, greatest); };
  T total = 0;
  for (int64_t k = p.groups.first(); k < size; k += p.groups.step()) total += std::exp(shifted(k));
  total = p.groups.reduce(total, [](T a, T b) { return a + b; });

  if (p.result == Result::cross_entropy) {
    T smoothed = 0;
    if (p.smoothing > 0) {
      const auto share = static_cast<T>(p.smoothing / static_cast<double>(p.size));
      for (int64_t k = p.groups.first(); k < size; k += p.groups.step()) smoothed += share * shifted(k);
      smoothed = p.groups.reduce(smoothed, [](T a, T b) { return a + b; });
    }
    if (size == 0 || p.groups.member() != 0) return;
    if (!p.fault->admits(Fault::Op::cross_entropy, p.labels[row], size)) return p.output.set(row, T{0});
    const T own = p.smoothing < 1 ? static_cast<T>(1 - p.smoothing) * shifted(p.labels[row]) : T{0};
    return p.output.set(row, std::log(total) - own - smoothed);
  }
  for (int64_t k = p.groups.first(); k < size; k += p.groups.step()) {
    p.output.set(start + k * p.inner,
                 p.result == Result::softmax ? std::exp(shifted(k)) / total : shifted(k) - std::log(total));
  }
}

KernelPtr bind_rows(Gpu& gpu, const OpCall& call, Result result) {
  const DType dtype = call.inputs[0].dtype;
  const bool has_labels = result == Result::cross_entropy;
  const double smoothing = has_labels ? call.attrs.as<detail::CrossEntropyAttrs>().smoothing : 0;
  const detail::AroundAxis a(call.inputs[0].shape,
                             has_labels ? call.inputs[0].rank() - 1 : axis_of(call.attrs));
  const int64_t rows = a.outer * a.inner;
  const Groups groups = Groups::make(rows, a.size, a.inner > 1);
  const auto enqueue = [=, &gpu](void* const* operands, std::byte*) {
    launch(gpu, dtype == DType::float64 ? normalise_rows<double> : normalise_rows<float>,
           groups.grid<double>(rows),
           {{operands[0], dtype},
            {operands[has_labels ? 2 : 1], dtype},
            has_labels ? static_cast<int64_t*>(operands[1]) : nullptr,
            gpu.fault(),
            rows,
            a.size,
            a.inner,
            groups,
            result,
            smoothing});
  };
  return staged(gpu, call, dense_operands_of(call), make_kernel(enqueue));
}

}  // namespace

KernelPtr bind_softmax(Gpu& gpu, const OpCall& call) { return bind_rows(gpu, call, Result::softmax); }
KernelPtr bind_log_softmax(Gpu& gpu, const OpCall& call) { return bind_rows(gpu, call, Result::log_softmax); }
KernelPtr bind_cross_entropy(Gpu& gpu, const OpCall& call) {
  return bind_rows(gpu, call, Result::cross_entropy);
}

}  // namespace tachy::cuda
