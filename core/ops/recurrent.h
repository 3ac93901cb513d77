#pragma once

#include <utility>

#include <tachy/core/tensor.h>

// The recurrences of an LSTM and a GRU over a whole sequence, with PyTorch's order of gates.
//
// `projected` is [length, batch, gates * hidden], with a length of at least 1: the inputs times their weight,
// plus the bias. `weight` is [gates * hidden, hidden], and a state is [batch, hidden]. The results are the
// states after each step, [length, batch, hidden].
namespace tachy::detail {

/// Gives the hidden states and the cell states. `projected` includes both biases.
std::pair<Tensor, Tensor> lstm_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden,
                                      const Tensor& cell);
/// `bias` is that of the recurrent product.
Tensor gru_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden, const Tensor& bias);

}  // namespace tachy::detail
