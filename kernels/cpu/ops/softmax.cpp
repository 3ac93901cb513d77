// Softmax, its logarithm, cross-entropy and their gradients. Each task takes a block of whole lines.

#include <array>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops/softmax.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/softmax.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// The elements of a task, unless its lines are longer.
constexpr int64_t kSoftmaxGrain = 1 << 14;

/// Calls `task(first, count)` for blocks of rows of that size.
template <class Task>
void in_blocks_of_rows(int64_t rows, int64_t size, const Task& task) {
  parallel_ranges(rows, divide_up(kSoftmaxGrain, size), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += kSoftmaxLines) task(row, std::min(kSoftmaxLines, end - row));
  });
}

/// The dense layout of `shape` with `axis` moved to the end in memory.
Layout with_axis_innermost(const Shape& shape, int axis) {
  Shape others = shape;
  others[axis] = 1;
  Layout layout = Layout::dense(others, DType::float32);
  layout.shape = shape;
  for (int i = 0; i < shape.rank(); ++i) layout.strides[i] = i == axis ? 1 : layout.strides[i] * shape[axis];
  return layout;
}

KernelPtr bind_along_axis(const OpCall& call, SoftmaxOp op) {
  const SoftmaxKernels& kernels = softmax_kernels();
  const int axis = detail::axis_of(call.attrs);
  const AroundAxis a(call.inputs[0].shape, axis);
  const auto block_at = [=, inputs = call.inputs.size()](Operands x, int64_t start, int64_t lines) {
    return SoftmaxBlock{op,
                        lines,
                        a.size,
                        0,
                        x.at<float>(0) + start,
                        inputs > 1 ? x.at<float>(1) + start : nullptr,
                        x.at<float>(inputs) + start};
  };
  if (a.inner == 1 || a.inner < kernels.lanes) {
    const auto run = [=, &kernels](Operands x) {
      in_blocks_of_rows(a.outer * a.inner, a.size,
                        [&](int64_t row, int64_t count) { kernels.rows(block_at(x, row * a.size, count)); });
    };
    const std::vector wanted(call.inputs.size() + 1, with_axis_innermost(call.inputs[0].shape, axis));
    return staged(call, wanted, make_kernel(run));
  }
  // Strips of columns, all of nearly one width. Each starts at a whole vector.
  const int64_t vectors = a.inner / kernels.lanes;
  const int64_t strips = divide_up(divide_up(a.inner, kernels.lanes), kSoftmaxLines / kernels.lanes);
  const auto edge = [=, &kernels](int64_t strip) {
    return strip == strips ? a.inner : divide_up(vectors * strip, strips) * kernels.lanes;
  };
  const auto run = [=, &kernels](Operands x) {
    parallel_ranges(
        a.outer * strips, divide_up(kSoftmaxGrain, a.size * edge(1)), [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t first = edge(i % strips);
            kernels.columns(block_at(x, i / strips * a.size * a.inner + first, edge(i % strips + 1) - first),
                            a.inner);
          }
        });
  };
  return staged_dense(call, make_kernel(run));
}

void check_labels(const int64_t* labels, int64_t count, int64_t classes) {
  for (const int64_t label : std::span(labels, count)) {
    if (label < 0 || label >= classes)
      detail::refuse_index("cross_entropy: index {} is out of range for an axis of size {}", label, classes);
  }
}

KernelPtr bind_with_labels(const OpCall& call, SoftmaxOp op) {
  const auto smoothing = static_cast<float>(call.attrs.as<detail::CrossEntropyAttrs>().smoothing);
  const int64_t size = call.inputs[0].shape[-1];
  const int64_t rows = call.inputs[1].numel();
  const auto run = [=, &kernels = softmax_kernels()](Operands x) {
    check_labels(x.at<int64_t>(1), rows, size);
    in_blocks_of_rows(rows, size, [&](int64_t row, int64_t count) {
      const float* const logits = x.at<float>(0) + row * size;
      const int64_t* const labels = x.at<int64_t>(1) + row;
      if (op == SoftmaxOp::cross_entropy) {
        std::array<float, kSoftmaxLines> picked;
        for (int64_t i = 0; i < count; ++i) picked[i] = logits[i * size + labels[i]];
        return kernels.rows({op, count, size, smoothing, logits, picked.data(), x.at<float>(2) + row});
      }
      const float* const incoming = x.at<float>(2) + row;
      float* const out = x.at<float>(3) + row * size;
      kernels.rows({op, count, size, smoothing, logits, incoming, out});
      for (int64_t i = 0; i < count; ++i) out[i * size + labels[i]] -= incoming[i] * (1 - smoothing);
    });
  };
  return staged_dense(call, make_kernel(run));
}

}  // namespace

bool fits_softmax_kernels(const OpCall& call) {
  return compute_type(call.inputs[0].dtype) == DType::float32 && call.inputs[0].numel() > 0;
}

KernelPtr bind_softmax(const OpCall& call) { return bind_along_axis(call, SoftmaxOp::softmax); }
KernelPtr bind_log_softmax(const OpCall& call) { return bind_along_axis(call, SoftmaxOp::log_softmax); }
KernelPtr bind_softmax_grad(const OpCall& call) { return bind_along_axis(call, SoftmaxOp::softmax_grad); }
KernelPtr bind_log_softmax_grad(const OpCall& call) {
  return bind_along_axis(call, SoftmaxOp::log_softmax_grad);
}
KernelPtr bind_cross_entropy(const OpCall& call) { return bind_with_labels(call, SoftmaxOp::cross_entropy); }
KernelPtr bind_cross_entropy_grad(const OpCall& call) {
  return bind_with_labels(call, SoftmaxOp::cross_entropy_grad);
}

}  // namespace tachy::cpu
