#pragma once

#include <utility>

#include <tachy/core/detail/op.h>

// The recurrences of an LSTM and a GRU over a whole sequence, with PyTorch's order of gates.
//
// `projected` is [length, batch, gates * hidden], with a length of at least 1: the inputs times their weight,
// plus the bias. `weight` is [gates * hidden, hidden], and a state is [batch, hidden]. The results are the
// states after each step, [length, batch, hidden]. `starts`, if defined, is [length, batch]: where it is not
// 0, the state that enters the step is zero.
namespace tachy::detail {

/// Gives the hidden states and the cell states. `projected` includes both biases.
std::pair<Tensor, Tensor> lstm_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden,
                                      const Tensor& cell, const Tensor& starts = {});
/// `bias` is that of the recurrent product.
Tensor gru_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden, const Tensor& bias,
                  const Tensor& starts = {});

/// The operands of ops::lstm and ops::gru: four inputs and perhaps the starts, and three outputs. The
/// memories are an LSTM's cell states, or the part of a GRU's recurrent product that its candidate reads. The
/// gates are activated.
struct RecurrenceOperand {
  enum Input : uint8_t { kProjected, kWeight, kFirstHidden, kFirstCell, kBias = kFirstCell, kStarts };
  enum Output : uint8_t { kHiddens, kMemories, kGates };
};

/// The operands of ops::lstm_grad and ops::gru_grad: six inputs and perhaps the starts, and three outputs.
/// The state is the one that the gates carry on: an LSTM's cell state, or a GRU's hidden state. Where two
/// names share a position, the first is the LSTM's.
struct RecurrenceGradOperand {
  enum Input : uint8_t {
    kHiddenGrads,
    kWeight,
    kFirstState,
    kMemories,
    kGates,
    kCellGrads,
    kHiddens = kCellGrads,
    kStarts,
  };
  enum Output : uint8_t {
    /// The gradients of the recurrent products. For an LSTM they are those of `projected` too.
    kProductGrads,
    kFirstHiddenGrad,
    kFirstCellGrad,
    kProjectedGrads = kFirstCellGrad,
  };
};

namespace ops {
extern const OpDef lstm;
extern const OpDef lstm_grad;
extern const OpDef gru;
extern const OpDef gru_grad;
}  // namespace ops

}  // namespace tachy::detail
