// The gradients here keep only the recurrence itself in their loops. The gates, their slopes and the weight's
// gradient are each computed for all steps at once. Differentiating the forward loop would instead make, and
// keep, one gradient of the weight for each step.

#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/op.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/recurrent.h>

namespace tachy::detail {
namespace {

/// The positions of the inputs of both ops. The last is the cell state of an LSTM, or the bias of a GRU.
enum RecurrentInput : uint8_t { kProjected, kRecurrentWeight, kFirstHidden, kFirstCell, kRecurrentBias = 3 };

std::vector<Tensor> split_gates(const Tensor& x, int64_t count) {
  return split(x, std::vector(count, x.size(-1) / count), -1);
}

Tensor repeat_for_gates(const Tensor& x, size_t count) { return concatenate(std::vector(count, x), -1); }

Tensor sigmoid_slope(const Tensor& y) { return y * (1 - y); }

/// The state before each step, from the `first` and those after each step.
Tensor states_before(const Tensor& first, const Tensor& after) {
  return concatenate({unsqueeze(first, 0), slice(after, 0, 0, -1)});
}

/// The gradient of the recurrent weight, from those of its products with the states `before` each step.
Tensor recurrent_weight_gradient(const GradContext& c, const Tensor& product_grads, const Tensor& before) {
  return c.needs(kRecurrentWeight) ? einsum("tbg,tbh->gh", product_grads, before) : Tensor();
}

struct LstmGates {
  explicit LstmGates(const Tensor& sums) {
    const std::vector<Tensor> parts = split_gates(sums, 4);
    input = sigmoid(parts[0]);
    forget = sigmoid(parts[1]);
    candidate = tanh(parts[2]);
    output = sigmoid(parts[3]);
  }

  Tensor input, forget, candidate, output;
};

std::vector<Tensor> lstm_by_steps(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const NoGrad has_own_gradient;
  const Tensor weight = transpose(x[kRecurrentWeight]);
  Tensor hidden = x[kFirstHidden];
  Tensor cell = x[kFirstCell];
  std::vector<Tensor> hiddens;
  std::vector<Tensor> cells;
  for (const Tensor& projected : unbind(x[kProjected])) {
    const LstmGates gates(matmul(hidden, weight) + projected);
    cell = cells.emplace_back(gates.forget * cell + gates.input * gates.candidate);
    hidden = hiddens.emplace_back(gates.output * tanh(cell));
  }
  return {stack(hiddens), stack(cells)};
}

Gradients lstm_gradient(const GradContext& c) {
  const Tensor& weight = c.input(kRecurrentWeight);
  const Tensor before = states_before(c.input(kFirstHidden), c.output(0));
  const LstmGates gates(matmul(before, transpose(weight)) + c.input(kProjected));
  const Tensor squashed = tanh(c.output(1));
  // The slopes of the cell state by the first three gates' sums, and of the hidden state by the fourth's.
  const std::vector<Tensor> slopes = unbind(
      concatenate({gates.candidate * sigmoid_slope(gates.input),
                   states_before(c.input(kFirstCell), c.output(1)) * sigmoid_slope(gates.forget),
                   gates.input * (1 - square(gates.candidate)), squashed * sigmoid_slope(gates.output)},
                  -1));
  const std::vector<Tensor> hidden_by_cell = unbind(gates.output * (1 - square(squashed)));
  const std::vector<Tensor> forget = unbind(gates.forget);
  const std::vector<Tensor> hidden_grads = unbind(c.grad(0));
  const std::vector<Tensor> cell_grads = unbind(c.grad(1));

  // The gradients of the states before step t, through that step and the later ones.
  Tensor to_hidden = zeros_like(c.input(kFirstHidden));
  Tensor to_cell = to_hidden;
  std::vector<Tensor> steps(slopes.size());
  for (size_t t = steps.size(); t-- > 0;) {
    const Tensor hidden = to_hidden + hidden_grads[t];
    const Tensor cell = to_cell + cell_grads[t] + hidden * hidden_by_cell[t];
    steps[t] = concatenate({cell, cell, cell, hidden}, -1) * slopes[t];
    to_hidden = matmul(steps[t], weight);
    to_cell = cell * forget[t];
  }
  const Tensor sums = stack(steps);
  return {sums, recurrent_weight_gradient(c, sums, before), to_hidden, to_cell};
}

struct GruGates {
  GruGates(const Tensor& projected, const Tensor& recurrent) {
    const std::vector<Tensor> from_input = split_gates(projected, 3);
    const std::vector<Tensor> from_state = split_gates(recurrent, 3);
    reset = sigmoid(from_input[0] + from_state[0]);
    update = sigmoid(from_input[1] + from_state[1]);
    remembered = from_state[2];
    candidate = tanh(from_input[2] + reset * remembered);
  }

  Tensor reset, update, remembered, candidate;
};

std::vector<Tensor> gru_by_steps(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const NoGrad has_own_gradient;
  const Tensor weight = transpose(x[kRecurrentWeight]);
  Tensor hidden = x[kFirstHidden];
  std::vector<Tensor> hiddens;
  for (const Tensor& projected : unbind(x[kProjected])) {
    const GruGates gates(projected, matmul(hidden, weight) + x[kRecurrentBias]);
    hidden = hiddens.emplace_back(lerp(gates.candidate, hidden, gates.update));
  }
  return {stack(hiddens)};
}

Gradients gru_gradient(const GradContext& c) {
  const Tensor& weight = c.input(kRecurrentWeight);
  const Tensor before = states_before(c.input(kFirstHidden), c.output());
  const GruGates gates(c.input(kProjected), matmul(before, transpose(weight)) + c.input(kRecurrentBias));
  // The slopes of the hidden state by each gate's sum.
  const Tensor by_candidate = (1 - gates.update) * (1 - square(gates.candidate));
  const Tensor by_reset = by_candidate * gates.remembered * sigmoid_slope(gates.reset);
  const Tensor by_update = (before - gates.candidate) * sigmoid_slope(gates.update);
  const Tensor by_recurrent = concatenate({by_reset, by_update, by_candidate * gates.reset}, -1);
  const std::vector<Tensor> slopes = unbind(by_recurrent);
  const std::vector<Tensor> update = unbind(gates.update);

  std::vector<Tensor> steps = unbind(c.grad());
  Tensor to_hidden = zeros_like(c.input(kFirstHidden));
  for (size_t t = steps.size(); t-- > 0;) {
    steps[t] = to_hidden + steps[t];
    to_hidden = matmul(repeat_for_gates(steps[t], 3) * slopes[t], weight) + steps[t] * update[t];
  }
  const Tensor hiddens = repeat_for_gates(stack(steps), 3);
  const Tensor recurrent = hiddens * by_recurrent;
  return {hiddens * concatenate({by_reset, by_update, by_candidate}, -1),
          recurrent_weight_gradient(c, recurrent, before), to_hidden,
          sum(recurrent, {0, 1}).to(recurrent.dtype())};
}

constexpr OpDef kLstm{.name = "lstm", .gradient = lstm_gradient, .decomposition = lstm_by_steps};
constexpr OpDef kGru{.name = "gru", .gradient = gru_gradient, .decomposition = gru_by_steps};

/// Applies `op` to the inputs in their common type, for that many kinds of state.
std::vector<Tensor> apply_recurrence(const OpDef& op, std::vector<Tensor> inputs, size_t states) {
  const DType dtype = std::ranges::max(inputs, {}, &Tensor::dtype).dtype();
  for (Tensor& input : inputs) input = input.to(dtype);
  Shape shape = inputs[kProjected].shape();
  shape[-1] = inputs[kRecurrentWeight].size(1);
  return apply_many(op, inputs, {}, std::vector(states, Layout{dtype, shape, {}}));
}

}  // namespace

std::pair<Tensor, Tensor> lstm_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden,
                                      const Tensor& cell) {
  const std::vector<Tensor> states = apply_recurrence(kLstm, {projected, weight, hidden, cell}, 2);
  return {states[0], states[1]};
}

Tensor gru_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden, const Tensor& bias) {
  return apply_recurrence(kGru, {projected, weight, hidden, bias}, 1).front();
}

}  // namespace tachy::detail
