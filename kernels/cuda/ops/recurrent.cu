// An LSTM or a GRU over a whole sequence, and its gradient. A step is one product by cuBLAS, and one launch
// with a thread for each unit of each sequence.

#include <tachy/kernels/common/recurrence.h>
#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cuda/device/launch.h>

namespace tachy::cuda {
namespace {

__device__ float cell_sigmoid(float x) { return evaluate<detail::Fn::sigmoid>(x, x, x); }

/// Whether an episode starts in the row of the state's element `at`.
__device__ bool starts_at(const float* starts, int64_t at, int64_t hidden) {
  return starts != nullptr && starts[at / hidden] != 0;
}

struct Cells {
  CellStep step;
  int64_t count;
  bool is_lstm;
};

__global__ void __launch_bounds__(kThreads) run_cells(const __grid_constant__ Cells p) {
  const CellStep& s = p.step;
  const int64_t at = thread_in_grid();
  if (at >= p.count) return;
  const int64_t unit = at % s.hidden;
  const int64_t first = (at - unit) * (p.is_lstm ? 4 : 3) + unit;
  const auto gate = [&](int g) -> float& { return s.gates[first + g * s.hidden]; };
  const auto from_input = [&](int g) { return s.projected[first + g * s.hidden]; };
  const bool is_start = starts_at(s.starts, at, s.hidden);
  const auto kept = [&](float value) { return is_start ? 0.0F : value; };
  if (p.is_lstm) {
    const float input = gate(0) = cell_sigmoid(kept(gate(0)) + from_input(0));
    const float forget = gate(1) = cell_sigmoid(kept(gate(1)) + from_input(1));
    const float candidate = gate(2) = std::tanh(kept(gate(2)) + from_input(2));
    const float output = gate(3) = cell_sigmoid(kept(gate(3)) + from_input(3));
    const float cell = s.memory[at] = forget * kept(s.cell_or_bias[at]) + input * candidate;
    s.hidden_after[at] = output * std::tanh(cell);
    return;
  }
  const auto from_state = [&](int g) { return kept(gate(g)) + s.cell_or_bias[unit + g * s.hidden]; };
  const float reset = gate(0) = cell_sigmoid(from_input(0) + from_state(0));
  const float update = gate(1) = cell_sigmoid(from_input(1) + from_state(1));
  const float memory = s.memory[at] = from_state(2);
  const float candidate = gate(2) = std::tanh(from_input(2) + reset * memory);
  s.hidden_after[at] = update * kept(s.hidden_before[at]) + (1 - update) * candidate;
}

struct CellGrads {
  CellGradStep step;
  /// What the next step's recurrent product passes to the hidden state. Null for the last step.
  const float* passed;
  /// The next step's starts.
  const float* later_starts;
  int64_t count;
  bool is_lstm;
};

__global__ void __launch_bounds__(kThreads) run_cell_grads(const __grid_constant__ CellGrads p) {
  const CellGradStep& s = p.step;
  const int64_t at = thread_in_grid();
  if (at >= p.count) return;
  const int64_t unit = at % s.hidden;
  const int64_t first = (at - unit) * (p.is_lstm ? 4 : 3) + unit;
  const auto gate = [&](int g) { return s.gates[first + g * s.hidden]; };
  const auto slope = [&](int g) { return gate(g) * (1 - gate(g)); };
  const auto product_grad = [&](int g) -> float& { return s.product_grad[first + g * s.hidden]; };
  // Nothing comes back to the last step of an episode.
  const bool is_last = p.passed == nullptr || starts_at(p.later_starts, at, s.hidden);
  const float before = starts_at(s.starts, at, s.hidden) ? 0 : s.state_before[at];
  const float hidden = s.hidden_grad[at] + (is_last ? 0 : s.carried_hidden[at] + p.passed[at]);
  if (p.is_lstm) {
    const float squashed = std::tanh(s.memory[at]);
    const float cell =
        s.cell_grad[at] + (is_last ? 0 : s.carried_cell[at]) + hidden * gate(3) * (1 - squashed * squashed);
    product_grad(0) = cell * gate(2) * slope(0);
    product_grad(1) = cell * before * slope(1);
    product_grad(2) = cell * gate(0) * (1 - gate(2) * gate(2));
    product_grad(3) = hidden * squashed * slope(3);
    s.carried_hidden[at] = 0;
    s.carried_cell[at] = cell * gate(1);
    return;
  }
  const float by_candidate = hidden * (1 - gate(1)) * (1 - gate(2) * gate(2));
  s.projected_grad[first] = product_grad(0) = by_candidate * s.memory[at] * slope(0);
  s.projected_grad[first + s.hidden] = product_grad(1) = hidden * (before - gate(2)) * slope(1);
  s.projected_grad[first + 2 * s.hidden] = by_candidate;
  product_grad(2) = by_candidate * gate(0);
  s.carried_hidden[at] = hidden * gate(1);
}

/// Adds what the first step's product passes on to the gradient of the first hidden state. A state that no
/// episode read gets zeros.
__global__ void __launch_bounds__(kThreads) finish_cell_grads(const __grid_constant__ CellGrads p) {
  const int64_t at = thread_in_grid();
  if (at >= p.count) return;
  const CellGradStep& s = p.step;
  const bool is_start = starts_at(s.starts, at, s.hidden);
  s.carried_hidden[at] = is_start ? 0 : s.carried_hidden[at] + p.passed[at];
  if (is_start && p.is_lstm) s.carried_cell[at] = 0;
}

/// Queues the product of dense rows and the matrix `right`, given the addresses of both and of the result.
auto bind_step_product(Gpu& gpu, int64_t rows, const Layout& right) {
  const detail::Attrs plain = detail::Epilogue();
  const OpCall call{detail::ops::matmul,
                    plain,
                    {Layout::dense({rows, right.shape[0]}, DType::float32), right},
                    {Layout::dense({rows, right.shape[1]}, DType::float32)}};
  return [enqueue = bind_matmul(gpu, call)->enqueue](const float* left, void* weight, void* result) {
    void* const operands[] = {const_cast<float*>(left), weight, result};
    enqueue(operands, nullptr);
  };
}

KernelPtr staged_as_float32(Gpu& gpu, const OpCall& call, KernelPtr kernel) {
  std::vector<Layout> wanted = dense_operands_of(call);
  for (Layout& layout : wanted) layout.dtype = DType::float32;
  return staged(gpu, call, wanted, std::move(kernel));
}

KernelPtr bind_recurrence(Gpu& gpu, const OpCall& call) {
  const Recurrence sizes(call);
  const auto multiply =
      bind_step_product(gpu, sizes.batch, {DType::float32, {sizes.hidden, sizes.width}, {1, sizes.hidden}});
  const auto enqueue = [=, &gpu](void* const* x, std::byte*) {
    const int64_t count = sizes.batch * sizes.hidden;
    for (int64_t t = 0; t < sizes.length; ++t) {
      const CellStep step = sizes.step(x, t);
      multiply(step.hidden_before, x[detail::RecurrenceOperand::kWeight], step.gates);
      launch(gpu, run_cells, Grid::over(count), {step, count, sizes.is_lstm});
    }
  };
  return staged_as_float32(gpu, call, make_kernel(enqueue));
}

KernelPtr bind_recurrence_grad(Gpu& gpu, const OpCall& call) {
  const Recurrence sizes(call);
  const int64_t count = sizes.batch * sizes.hidden;
  const auto multiply =
      bind_step_product(gpu, sizes.batch, Layout::dense({sizes.width, sizes.hidden}, DType::float32));
  const auto enqueue = [=, &gpu](void* const* x, std::byte* workspace) {
    CellGrads grads{{}, nullptr, nullptr, count, sizes.is_lstm};
    for (int64_t t = sizes.length; t-- > 0;) {
      grads.step = sizes.grad_step(x, t);
      launch(gpu, run_cell_grads, Grid::over(count), grads);
      multiply(grads.step.product_grad, x[detail::RecurrenceGradOperand::kWeight], workspace);
      grads.passed = reinterpret_cast<const float*>(workspace);
      grads.later_starts = grads.step.starts;
    }
    launch(gpu, finish_cell_grads, Grid::over(count), grads);
  };
  return staged_as_float32(gpu, call, make_kernel(enqueue, count * sizeof(float)));
}

}  // namespace

KernelPtr bind_lstm(Gpu& gpu, const OpCall& call) { return bind_recurrence(gpu, call); }
KernelPtr bind_gru(Gpu& gpu, const OpCall& call) { return bind_recurrence(gpu, call); }
KernelPtr bind_lstm_grad(Gpu& gpu, const OpCall& call) { return bind_recurrence_grad(gpu, call); }
KernelPtr bind_gru_grad(Gpu& gpu, const OpCall& call) { return bind_recurrence_grad(gpu, call); }

}  // namespace tachy::cuda
