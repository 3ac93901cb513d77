// Softmax and its logarithm along the last axis. A block of rows stays in the cache through all steps.

#include <algorithm>
#include <array>

#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/map.h>
#include <tachy/kernels/cpu/simd/reduce.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

class SoftmaxRows {
 public:
  SoftmaxRows(int64_t size, bool is_log) : size_(size), is_log_(is_log) {}

  void operator()(const float* x, float* out, int64_t rows) const {
    using enum detail::Fn;
    for (int64_t first = 0; first < rows * size_; first += size_)
      with_scalar(sub_or_zero, x + first, reduce_.max.row(x + first, size_), out + first);
    if (!is_log_) map(exp, out, out, rows * size_);
    for (float* row = out; row < out + rows * size_; row += size_) {
      if (is_log_) {
        with_scalar(sub, row, log_sum_exp(row), row);
      } else {
        with_scalar(div, row, reduce_.sum.row(row, size_), row);
      }
    }
  }

 private:
  void map(detail::Fn fn, const float* x, float* out, int64_t count) const {
    map_.functions[static_cast<size_t>(fn)]({x, -1}, {x, -1}, {x, -1}, out, count);
  }

  void with_scalar(detail::Fn fn, const float* row, float scalar, float* out) const {
    std::array<float, kMaxLanes> copies;
    copies.fill(scalar);
    map_.functions[static_cast<size_t>(fn)]({row, -1}, {copies.data(), 0}, {row, -1}, out, size_);
  }

  float log_sum_exp(const float* row) const {
    constexpr int64_t kPiece = 1024;
    std::array<float, kPiece> terms;
    double total = 0;
    for (int64_t first = 0; first < size_; first += kPiece) {
      const int64_t count = std::min(kPiece, size_ - first);
      map(detail::Fn::exp, row + first, terms.data(), count);
      total += reduce_.sum.row(terms.data(), count);
    }
    terms[0] = static_cast<float>(total);
    map(detail::Fn::log, terms.data(), terms.data(), 1);
    return terms[0];
  }

  const MapKernels& map_ = map_kernels();
  const ReduceKernels& reduce_ = reduce_kernels();
  int64_t size_;
  bool is_log_;
};

}  // namespace

bool fits_softmax_kernels(const OpCall& call) {
  const Layout& x = call.inputs.front();
  return x.dtype == DType::float32 && detail::axis_of(call.attrs) == x.rank() - 1;
}

KernelPtr bind_softmax(const OpCall& call) {
  const int64_t size = call.inputs[0].shape[-1];
  const int64_t rows = call.inputs[0].numel() / size;
  const int64_t block = divide_up(2048, size);
  const auto run = [=, softmax = SoftmaxRows(size, &call.op == &detail::ops::log_softmax)](Operands x) {
    parallel_ranges(rows, divide_up(1 << 13, size), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row += block)
        softmax(x.at<float>(0) + row * size, x.at<float>(1) + row * size, std::min(block, end - row));
    });
  };
  return staged_dense(call, make_kernel(run));
}

KernelPtr bind_log_softmax(const OpCall& call) { return bind_softmax(call); }

}  // namespace tachy::cpu
