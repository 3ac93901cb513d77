// An LSTM or a GRU over a whole sequence, and its gradient. The weight is packed once, and each step is a
// product and one pass over the gates.

#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/cells.h>
#include <tachy/kernels/cpu/simd/gemm.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// The right factors of a step's products. They lie one after another in the weight, and have a column for
/// each unit.
class StepFactors {
 public:
  StepFactors(const Recurrence& sizes, int64_t depth, const Matrix<float>& strides)
      : gemm_(gemm_kernels()),
        strides_(strides),
        depth_(depth),
        units_(sizes.hidden),
        count_(sizes.width / depth),
        packed_floats_(sizes.length >= kMinPackedSteps ? gemm_.packed_floats(depth, units_) : 0),
        multiply_(packed_floats_ == 0 && strides.row_stride == 1 && sizes.batch <= 4 ? gemm_.dots
                                                                                     : gemm_.tiles) {}

  int64_t count() const { return count_; }
  size_t workspace_bytes() const { return count_ * packed_floats_ * sizeof(float); }

  void pack(const float* weight, float* workspace) const {
    if (packed_floats_ == 0) return;
    const int64_t grain = round_up(divide_up(kPackedPerTask, count_ * depth_), kMaxColumns);
    parallel_ranges(units_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i < count_; ++i) {
        Matrix<float> columns = in_weight(weight, i);
        columns.data += begin * columns.column_stride;
        gemm_.pack(columns, depth_, end - begin, workspace + i * packed_floats_ + begin * depth_);
      }
    });
  }

  /// Computes a block of `p`, with factor i as its right one.
  void multiply(Product<float> p, int64_t i, const float* weight, const float* workspace,
                const CellBlock& block) const {
    p.k = depth_;
    p.b = packed_floats_ > 0 ? gemm_.packed(workspace + i * packed_floats_, depth_) : in_weight(weight, i);
    multiply_(p.block(block.row, block.rows, block.unit, block.units));
  }

 private:
  /// A shorter sequence reads the weight where it lies.
  static constexpr int64_t kMinPackedSteps = 3;
  static constexpr int64_t kPackedPerTask = 1 << 15;

  Matrix<float> in_weight(const float* weight, int64_t i) const {
    return {weight + i * depth_ * units_, strides_.row_stride, strides_.column_stride};
  }

  const GemmKernels& gemm_;
  Matrix<float> strides_;
  int64_t depth_;
  int64_t units_;
  int64_t count_;
  int64_t packed_floats_;
  void (*multiply_)(const Product<float>&);
};

/// Calls `step(i, block)` for each i below `count`, on blocks that make up the batch's units. A call may read
/// what those for i - 1 wrote for its rows. No sum is split, so the blocks change no bit.
template <class Step>
void run_recurrence(const Recurrence& sizes, int64_t count, const Step& step) {
  // A step's multiply-adds that are worth sharing, where a few rows cost as much as four; and a sequence's.
  constexpr int64_t kSharedStep = 1 << 18;
  constexpr int64_t kSharedSequence = 1 << 19;
  // The floats of a weight that stay in one core's cache, and the rows whose gates stay there too.
  constexpr int64_t kCachedWeight = 1 << 18;
  constexpr int64_t kMaxRows = 48;
  const int64_t weights = sizes.width * sizes.hidden;
  const int64_t work = std::max<int64_t>(sizes.batch, 4) * weights;
  const int64_t threads = work * sizes.length >= kSharedSequence ? usable_threads() : 1;
  const int64_t units = round_up(divide_up(sizes.hidden, threads), kMaxColumns);
  const int64_t least_rows = weights > kCachedWeight ? 32 : 12;
  if (units < sizes.hidden && work >= kSharedStep && sizes.batch < threads * least_rows) {
    // Each thread reads only its part of the weight, and all meet after each step.
    for (int64_t i = 0; i < count; ++i) {
      parallel_ranges(sizes.hidden, units, [&](int64_t begin, int64_t end) {
        step(i, CellBlock{0, sizes.batch, begin, end - begin});
      });
    }
    return;
  }
  const int64_t blocks = round_up(divide_up(sizes.batch, kMaxRows), threads);
  parallel_ranges(sizes.batch, divide_up(sizes.batch, blocks), [&](int64_t begin, int64_t end) {
    for (int64_t i = 0; i < count; ++i) step(i, CellBlock{begin, end - begin, 0, sizes.hidden});
  });
}

KernelPtr bind_recurrence(const OpCall& call) {
  const Recurrence sizes(call);
  const int64_t hidden = sizes.hidden;
  const StepFactors gates(sizes, hidden, {nullptr, 1, hidden});
  const auto cells = sizes.is_lstm ? cell_kernels().lstm : cell_kernels().gru;
  const auto run = [=](Operands x, void* workspace) {
    const auto* const weight = x.at<float>(detail::RecurrenceOperand::kWeight);
    auto* const packed = static_cast<float*>(workspace);
    gates.pack(weight, packed);
    run_recurrence(sizes, sizes.length, [&](int64_t t, const CellBlock& block) {
      const CellStep step = sizes.step(x.addresses, t);
      for (int64_t i = 0; i < gates.count(); ++i) {
        gates.multiply(
            {.a = {step.hidden_before, hidden, 1}, .c = step.gates + i * hidden, .c_stride = sizes.width}, i,
            weight, packed, block);
      }
      cells(step, block);
    });
  };
  return staged_dense(call, make_kernel(gates.workspace_bytes(), run));
}

KernelPtr bind_recurrence_grad(const OpCall& call) {
  const Recurrence sizes(call);
  const int64_t hidden = sizes.hidden;
  const StepFactors factor(sizes, sizes.width, {nullptr, hidden, 1});
  const auto cells = sizes.is_lstm ? cell_kernels().lstm_grad : cell_kernels().gru_grad;
  const auto run = [=](Operands x, void* workspace) {
    const auto* const weight = x.at<float>(detail::RecurrenceGradOperand::kWeight);
    auto* const packed = static_cast<float*>(workspace);
    factor.pack(weight, packed);
    const CellGradStep last = sizes.grad_step(x.addresses, sizes.length - 1);
    std::fill_n(last.carried_hidden, sizes.batch * hidden, 0.0F);
    if (sizes.is_lstm) std::fill_n(last.carried_cell, sizes.batch * hidden, 0.0F);
    // A step's product needs all its units, so it opens the next round.
    run_recurrence(sizes, sizes.length + 1, [&](int64_t i, const CellBlock& block) {
      const int64_t t = sizes.length - i;
      if (i > 0) {
        factor.multiply({.a = {sizes.grad_step(x.addresses, t).product_grad, sizes.width, 1},
                         .c = last.carried_hidden,
                         .c_stride = hidden,
                         .accumulates = true},
                        0, weight, packed, block);
      }
      if (t > 0) cells(sizes.grad_step(x.addresses, t - 1), block);
    });
  };
  return staged_dense(call, make_kernel(factor.workspace_bytes(), run));
}

}  // namespace

KernelPtr bind_lstm(const OpCall& call) { return bind_recurrence(call); }
KernelPtr bind_gru(const OpCall& call) { return bind_recurrence(call); }
KernelPtr bind_lstm_grad(const OpCall& call) { return bind_recurrence_grad(call); }
KernelPtr bind_gru_grad(const OpCall& call) { return bind_recurrence_grad(call); }

}  // namespace tachy::cpu
