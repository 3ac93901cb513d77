#pragma once

#include <cstdint>

#include <tachy/core/ops/recurrent.h>

// The operands of one step of an LSTM or a GRU, for the kernels of every back end. All are dense float32. A
// row belongs to one sequence of the batch, and holds `hidden` units, or that many for each gate in turn.
namespace tachy::kernels {

/// What the cells of a step read and write, once the recurrent product is known.
struct CellStep {
  int64_t hidden;
  const float* projected;
  const float* hidden_before;
  /// An LSTM's cell state before the step, or a GRU's bias, which has one row.
  const float* cell_or_bias;
  float* hidden_after;
  float* memory;
  float* gates;
  /// Null, or a number for each row. Where it is not 0, the state and its recurrent product count as zeros.
  const float* starts;
};

/// The same for the backward pass. The gradients that are carried come from the later steps, and are replaced
/// by what this step passes on, apart from its recurrent product.
struct CellGradStep {
  int64_t hidden;
  const float* hidden_grad;
  /// An LSTM's cell state before the step, or a GRU's hidden state.
  const float* state_before;
  const float* memory;
  const float* gates;
  float* product_grad;
  float* carried_hidden;
  /// For an LSTM.
  const float* cell_grad;
  float* carried_cell;
  /// For a GRU.
  float* projected_grad;
  /// As in CellStep. The cells' caller drops what a row that starts passes on.
  const float* starts;
};

/// The sizes of a call of a recurrence or of its gradient.
struct Recurrence {
  explicit Recurrence(const detail::OpCall& call)
      : length(call.inputs[0].shape[0]),
        batch(call.inputs[0].shape[1]),
        hidden(call.inputs[1].shape[1]),
        width(call.inputs[1].shape[0]),
        is_lstm(width == 4 * hidden),
        inputs_(call.inputs.size()) {}

  /// Step t of ops::lstm or ops::gru, whose operands are at the addresses `x`.
  CellStep step(void* const* x, int64_t t) const {
    using Operand = detail::RecurrenceOperand;
    void* const* y = x + inputs_;
    return {hidden,
            at(x[Operand::kProjected], t, width),
            before(x[Operand::kFirstHidden], y[Operand::kHiddens], t),
            before(x[Operand::kFirstCell], y[Operand::kMemories], is_lstm ? t : 0),
            at(y[Operand::kHiddens], t, hidden),
            at(y[Operand::kMemories], t, hidden),
            at(y[Operand::kGates], t, width),
            starts(x, Operand::kStarts, t)};
  }

  /// Step t of ops::lstm_grad or ops::gru_grad.
  CellGradStep grad_step(void* const* x, int64_t t) const {
    using Operand = detail::RecurrenceGradOperand;
    void* const* y = x + inputs_;
    return {hidden,
            at(x[Operand::kHiddenGrads], t, hidden),
            before(x[Operand::kFirstState], x[is_lstm ? Operand::kMemories : Operand::kHiddens], t),
            at(x[Operand::kMemories], t, hidden),
            at(x[Operand::kGates], t, width),
            at(y[Operand::kProductGrads], t, width),
            static_cast<float*>(y[Operand::kFirstHiddenGrad]),
            is_lstm ? at(x[Operand::kCellGrads], t, hidden) : nullptr,
            is_lstm ? static_cast<float*>(y[Operand::kFirstCellGrad]) : nullptr,
            is_lstm ? nullptr : at(y[Operand::kProjectedGrads], t, width),
            starts(x, Operand::kStarts, t)};
  }

  int64_t length;
  int64_t batch;
  int64_t hidden;
  /// The units of all gates together.
  int64_t width;
  bool is_lstm;

 private:
  float* at(void* steps, int64_t t, int64_t row) const {
    return static_cast<float*>(steps) + t * batch * row;
  }
  const float* before(void* first, void* after, int64_t t) const {
    return t == 0 ? static_cast<float*>(first) : at(after, t - 1, hidden);
  }
  const float* starts(void* const* x, size_t position, int64_t t) const {
    return position < inputs_ ? at(x[position], t, 1) : nullptr;
  }

  size_t inputs_;
};

/// False for a recurrence or its gradient in float64, which takes the decomposition.
inline bool fits_recurrent_kernels(const detail::OpCall& call) {
  namespace ops = detail::ops;
  const detail::OpDef* op = &call.op;
  return (op != &ops::lstm && op != &ops::lstm_grad && op != &ops::gru && op != &ops::gru_grad) ||
         call.inputs[0].dtype != DType::float64;
}

}  // namespace tachy::kernels
