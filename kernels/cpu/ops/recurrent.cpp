// An LSTM or a GRU over a whole sequence, and its gradient. The weight is packed once, and each step is a
// product and one pass over the gates.

#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/cells.h>
#include <tachy/kernels/cpu/simd/gemm.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// The right factors of a step's products: for each gate a square part of the weight, perhaps transposed.
class GateFactors {
 public:
  GateFactors(const Recurrence& sizes, bool is_transposed)
      : gemm_(gemm_kernels()),
        side_(sizes.hidden),
        count_(sizes.width / side_),
        is_transposed_(is_transposed),
        packed_floats_(sizes.length >= kMinPackedSteps ? gemm_.packed_floats(side_, side_) : 0),
        multiply_(packed_floats_ == 0 && is_transposed && sizes.batch <= 4 ? gemm_.dots : gemm_.tiles) {}

  int64_t count() const { return count_; }
  size_t workspace_bytes() const { return count_ * packed_floats_ * sizeof(float); }

  void pack(const float* weight, float* workspace) const {
    if (packed_floats_ == 0) return;
    const int64_t grain = round_up(divide_up(kPackedPerTask, count_ * side_), kMaxColumns);
    parallel_ranges(side_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t gate = 0; gate < count_; ++gate) {
        Matrix<float> columns = in_weight(weight, gate);
        columns.data += begin * columns.column_stride;
        gemm_.pack(columns, side_, end - begin, workspace + gate * packed_floats_ + begin * side_);
      }
    });
  }

  /// Computes a block of `p`, with the gate's factor as its right one.
  void multiply(Product<float> p, int64_t gate, const float* weight, const float* workspace,
                const CellBlock& block) const {
    p.k = side_;
    p.b =
        packed_floats_ > 0 ? gemm_.packed(workspace + gate * packed_floats_, side_) : in_weight(weight, gate);
    multiply_(p.block(block.row, block.rows, block.unit, block.units));
  }

 private:
  /// A shorter sequence reads the weight where it lies.
  static constexpr int64_t kMinPackedSteps = 3;
  static constexpr int64_t kPackedPerTask = 1 << 15;

  Matrix<float> in_weight(const float* weight, int64_t gate) const {
    return {weight + gate * side_ * side_, is_transposed_ ? 1 : side_, is_transposed_ ? side_ : 1};
  }

  const GemmKernels& gemm_;
  int64_t side_;
  int64_t count_;
  bool is_transposed_;
  int64_t packed_floats_;
  void (*multiply_)(const Product<float>&);
};

/// Calls `step(i, block)` for each i below `count`, on blocks that make up the batch's units. A call may read
/// what those for i - 1 wrote for its rows. No sum is split, so the blocks change no bit.
template <class Step>
void run_recurrence(const Recurrence& sizes, int64_t count, const Step& step) {
  // A step's multiply-adds that are worth sharing, where a few rows cost as much as four; and a sequence's.
  constexpr int64_t kSharedStep = 1 << 19;
  constexpr int64_t kSharedSequence = 1 << 19;
  // The rows whose gates stay in one core's cache.
  constexpr int64_t kMaxRows = 48;
  const int64_t weights = sizes.width * sizes.hidden;
  const int64_t work = std::max<int64_t>(sizes.batch, 4) * weights;
  const int64_t threads = work * sizes.length >= kSharedSequence ? usable_threads() : 1;
  const int64_t units = round_up(divide_up(sizes.hidden, threads), kMaxColumns);
  // A thread that reads the whole weight needs more rows, the further from its core that lies.
  const int64_t least_rows = std::clamp<int64_t>(weights / 24000, 2, 32);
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
  const GateFactors factors(sizes, true);
  const auto cells = sizes.is_lstm ? cell_kernels().lstm : cell_kernels().gru;
  const auto run = [=](Operands x, void* workspace) {
    const auto* const weight = x.at<float>(detail::RecurrenceOperand::kWeight);
    auto* const packed = static_cast<float*>(workspace);
    factors.pack(weight, packed);
    run_recurrence(sizes, sizes.length, [&](int64_t t, const CellBlock& block) {
      const CellStep step = sizes.step(x.addresses, t);
      for (int64_t gate = 0; gate < factors.count(); ++gate) {
        factors.multiply(
            {.a = {step.hidden_before, hidden, 1}, .c = step.gates + gate * hidden, .c_stride = sizes.width},
            gate, weight, packed, block);
      }
      cells(step, block);
    });
  };
  return staged_dense(call, make_kernel(factors.workspace_bytes(), run));
}

/// Zeroes the gradients that a step passes back, in the rows of the block whose episodes start at it.
void cut_at_starts(const CellGradStep& step, const CellBlock& block) {
  if (step.starts == nullptr) return;
  for (int64_t row = block.row; row < block.row + block.rows; ++row) {
    if (step.starts[row] == 0) continue;
    for (float* const carried : {step.carried_hidden, step.carried_cell}) {
      if (carried != nullptr) std::fill_n(carried + row * step.hidden + block.unit, block.units, 0.0F);
    }
  }
}

KernelPtr bind_recurrence_grad(const OpCall& call) {
  const Recurrence sizes(call);
  const int64_t hidden = sizes.hidden;
  const GateFactors factors(sizes, false);
  const auto cells = sizes.is_lstm ? cell_kernels().lstm_grad : cell_kernels().gru_grad;
  const auto run = [=](Operands x, void* workspace) {
    const auto* const weight = x.at<float>(detail::RecurrenceGradOperand::kWeight);
    auto* const packed = static_cast<float*>(workspace);
    factors.pack(weight, packed);
    const CellGradStep last = sizes.grad_step(x.addresses, sizes.length - 1);
    std::fill_n(last.carried_hidden, sizes.batch * hidden, 0.0F);
    if (sizes.is_lstm) std::fill_n(last.carried_cell, sizes.batch * hidden, 0.0F);
    // A step's product needs all its units, so it opens the next round.
    run_recurrence(sizes, sizes.length + 1, [&](int64_t round, const CellBlock& block) {
      if (round == 0) return cells(last, block);
      const int64_t t = sizes.length - round;
      const CellGradStep step = sizes.grad_step(x.addresses, t);
      for (int64_t gate = 0; gate < factors.count(); ++gate) {
        factors.multiply({.a = {step.product_grad + gate * hidden, sizes.width, 1},
                          .c = last.carried_hidden,
                          .c_stride = hidden,
                          .accumulates = true},
                         gate, weight, packed, block);
      }
      cut_at_starts(step, block);
      if (t > 0) cells(sizes.grad_step(x.addresses, t - 1), block);
    });
  };
  return staged_dense(call, make_kernel(factors.workspace_bytes(), run));
}

}  // namespace

KernelPtr bind_lstm(const OpCall& call) { return bind_recurrence(call); }
KernelPtr bind_gru(const OpCall& call) { return bind_recurrence(call); }
KernelPtr bind_lstm_grad(const OpCall& call) { return bind_recurrence_grad(call); }
KernelPtr bind_gru_grad(const OpCall& call) { return bind_recurrence_grad(call); }

}  // namespace tachy::cpu
