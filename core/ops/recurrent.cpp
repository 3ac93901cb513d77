// A recurrence keeps its activated gates, and its gradient is one more op that runs back through the steps.
// The weight's gradient is then one product for all steps.

#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/recurrent.h>

namespace tachy::detail {
namespace {

using Recurred = RecurrenceOperand;
using Retraced = RecurrenceGradOperand;

std::vector<Tensor> split_gates(const Tensor& x, int64_t count) {
  return split(x, std::vector(count, x.size(-1) / count), -1);
}

Tensor sigmoid_slope(const Tensor& y) { return y * (1 - y); }

/// Where the episodes of a recurrence start, if its inputs say so.
class EpisodeStarts {
 public:
  explicit EpisodeStarts(const Tensor& starts)
      : flags_(starts.defined() ? unsqueeze(starts != 0, -1) : starts) {}
  EpisodeStarts(const std::vector<Tensor>& inputs, size_t position)
      : EpisodeStarts(position < inputs.size() ? inputs[position] : Tensor()) {}

  /// A state that enters step t, or its gradient, with zeros for the episodes that start there.
  Tensor cut(const Tensor& state, size_t t) const {
    return flags_.defined() ? where(flags_[static_cast<int64_t>(t)], 0, state) : state;
  }

  /// The state that enters each step, from the `first` and those after each step.
  Tensor states_before(const Tensor& first, const Tensor& after) const {
    const Tensor states = concatenate({unsqueeze(first, 0), slice(after, 0, 0, -1)});
    return flags_.defined() ? where(flags_, 0, states) : states;
  }

 private:
  Tensor flags_;
};

std::vector<Tensor> with_starts(std::vector<Tensor> inputs, const Tensor& starts) {
  if (starts.defined()) inputs.push_back(starts);
  return inputs;
}

Tensor starts_of(const GradContext& c) {
  return c.input_count() > Recurred::kStarts ? c.input(Recurred::kStarts) : Tensor();
}

/// An LSTM's input, forget, candidate and output gates.
std::vector<Tensor> lstm_gates(const Tensor& projected, const Tensor& weight, const Tensor& hidden) {
  const std::vector<Tensor> sums = split_gates(matmul(hidden, transpose(weight)) + projected, 4);
  return {sigmoid(sums[0]), sigmoid(sums[1]), tanh(sums[2]), sigmoid(sums[3])};
}

/// A GRU's memory, and its reset, update and candidate gates.
std::pair<Tensor, std::vector<Tensor>> gru_gates(const Tensor& projected, const Tensor& weight,
                                                 const Tensor& hidden, const Tensor& bias) {
  const std::vector<Tensor> from_input = split_gates(projected, 3);
  const std::vector<Tensor> from_state = split_gates(matmul(hidden, transpose(weight)) + bias, 3);
  const Tensor reset = sigmoid(from_input[0] + from_state[0]);
  const Tensor update = sigmoid(from_input[1] + from_state[1]);
  return {from_state[2], {reset, update, tanh(from_input[2] + reset * from_state[2])}};
}

std::vector<Tensor> lstm_by_steps(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const NoGrad has_own_gradient;
  Tensor hidden = x[Recurred::kFirstHidden];
  Tensor cell = x[Recurred::kFirstCell];
  const EpisodeStarts starts(x, Recurred::kStarts);
  std::vector<Tensor> hiddens;
  std::vector<Tensor> cells;
  std::vector<Tensor> all_gates;
  for (const Tensor& projected : unbind(x[Recurred::kProjected])) {
    hidden = starts.cut(hidden, hiddens.size());
    cell = starts.cut(cell, hiddens.size());
    const std::vector<Tensor> gates = lstm_gates(projected, x[Recurred::kWeight], hidden);
    cell = cells.emplace_back(gates[1] * cell + gates[0] * gates[2]);
    hidden = hiddens.emplace_back(gates[3] * tanh(cell));
    all_gates.push_back(concatenate(gates, -1));
  }
  return {stack(hiddens), stack(cells), stack(all_gates)};
}

std::vector<Tensor> gru_by_steps(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const NoGrad has_own_gradient;
  Tensor hidden = x[Recurred::kFirstHidden];
  const EpisodeStarts starts(x, Recurred::kStarts);
  std::vector<Tensor> hiddens;
  std::vector<Tensor> memories;
  std::vector<Tensor> all_gates;
  for (const Tensor& projected : unbind(x[Recurred::kProjected])) {
    hidden = starts.cut(hidden, hiddens.size());
    const auto [memory, gates] = gru_gates(projected, x[Recurred::kWeight], hidden, x[Recurred::kBias]);
    hidden = hiddens.emplace_back(lerp(gates[2], hidden, gates[1]));
    memories.push_back(memory);
    all_gates.push_back(concatenate(gates, -1));
  }
  return {stack(hiddens), stack(memories), stack(all_gates)};
}

// The gradients' decompositions compute the slopes for all steps at once, and loop only over the state.

std::vector<Tensor> lstm_grad_by_steps(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const std::vector<Tensor> gates = split_gates(x[Retraced::kGates], 4);
  const Tensor squashed = tanh(x[Retraced::kMemories]);
  const EpisodeStarts starts(x, Retraced::kStarts);
  const Tensor before = starts.states_before(x[Retraced::kFirstState], x[Retraced::kMemories]);
  // The slopes of the cell state by the first three gates' sums, and of the hidden state by the fourth's.
  const std::vector<Tensor> slopes =
      unbind(concatenate({gates[2] * sigmoid_slope(gates[0]), before * sigmoid_slope(gates[1]),
                          gates[0] * (1 - square(gates[2])), squashed * sigmoid_slope(gates[3])},
                         -1));
  const std::vector<Tensor> hidden_by_cell = unbind(gates[3] * (1 - square(squashed)));
  const std::vector<Tensor> forget = unbind(gates[1]);
  const std::vector<Tensor> hidden_grads = unbind(x[Retraced::kHiddenGrads]);
  const std::vector<Tensor> cell_grads = unbind(x[Retraced::kCellGrads]);

  // The gradients of the states before step t, through that step and the later ones.
  Tensor to_hidden = zeros_like(x[Retraced::kFirstState]);
  Tensor to_cell = to_hidden;
  std::vector<Tensor> steps(slopes.size());
  for (size_t t = steps.size(); t-- > 0;) {
    const Tensor hidden = to_hidden + hidden_grads[t];
    const Tensor cell = to_cell + cell_grads[t] + hidden * hidden_by_cell[t];
    steps[t] = concatenate({cell, cell, cell, hidden}, -1) * slopes[t];
    to_hidden = starts.cut(matmul(steps[t], x[Retraced::kWeight]), t);
    to_cell = starts.cut(cell * forget[t], t);
  }
  return {stack(steps), to_hidden, to_cell};
}

std::vector<Tensor> gru_grad_by_steps(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const std::vector<Tensor> gates = split_gates(x[Retraced::kGates], 3);
  const EpisodeStarts starts(x, Retraced::kStarts);
  const Tensor before = starts.states_before(x[Retraced::kFirstState], x[Retraced::kHiddens]);
  // The slopes of the hidden state by each gate's sum.
  const Tensor by_candidate = (1 - gates[1]) * (1 - square(gates[2]));
  const Tensor by_reset = by_candidate * x[Retraced::kMemories] * sigmoid_slope(gates[0]);
  const Tensor by_update = (before - gates[2]) * sigmoid_slope(gates[1]);
  const Tensor by_product = concatenate({by_reset, by_update, by_candidate * gates[0]}, -1);
  const std::vector<Tensor> slopes = unbind(by_product);
  const std::vector<Tensor> update = unbind(gates[1]);
  const auto thrice = [](const Tensor& part) { return concatenate({part, part, part}, -1); };

  std::vector<Tensor> steps = unbind(x[Retraced::kHiddenGrads]);
  Tensor to_hidden = zeros_like(x[Retraced::kFirstState]);
  for (size_t t = steps.size(); t-- > 0;) {
    steps[t] = to_hidden + steps[t];
    to_hidden =
        starts.cut(matmul(thrice(steps[t]) * slopes[t], x[Retraced::kWeight]) + steps[t] * update[t], t);
  }
  const Tensor hiddens = thrice(stack(steps));
  return {hiddens * by_product, to_hidden, hiddens * concatenate({by_reset, by_update, by_candidate}, -1)};
}

// These two ops never run. They are the history of what a recurrence keeps for its gradient, as a function of
// the hidden states before the steps, and only a second derivative computes their decompositions.

std::vector<Tensor> kept_by_lstm(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  return {concatenate(lstm_gates(x[0], x[1], x[2]), -1)};
}

std::vector<Tensor> kept_by_gru(const std::vector<Tensor>& x, const OpCall& /*call*/) {
  const auto [memories, gates] = gru_gates(x[0], x[1], x[2], x[3]);
  return {memories, concatenate(gates, -1)};
}

constexpr OpDef kKeptByLstm{.name = "lstm_gates", .decomposition = kept_by_lstm};
constexpr OpDef kKeptByGru{.name = "gru_gates", .decomposition = kept_by_gru};

/// The gradient of the recurrent weight, from those of its products with the states `before` each step.
Tensor recurrent_weight_gradient(const GradContext& c, const Tensor& product_grads, const Tensor& before) {
  return c.needs(Recurred::kWeight) ? einsum("tbg,tbh->gh", product_grads, before) : Tensor();
}

Gradients lstm_gradient(const GradContext& c) {
  const Tensor& weight = c.input(Recurred::kWeight);
  const Tensor starts = starts_of(c);
  const Tensor before = EpisodeStarts(starts).states_before(c.input(Recurred::kFirstHidden), c.output(0));
  const Tensor gates = detach(c.output(2));
  note_history(kKeptByLstm, {c.input(Recurred::kProjected), weight, before}, {}, {gates});
  const Layout& state = c.input_layout(Recurred::kFirstHidden);
  const std::vector<Tensor> grads = apply_many(
      ops::lstm_grad,
      with_starts({c.grad(0), weight, c.input(Recurred::kFirstCell), c.output(1), gates, c.grad(1)}, starts),
      {}, {c.input_layout(Recurred::kProjected), state, state});
  return {grads[0], recurrent_weight_gradient(c, grads[0], before), grads[1], grads[2]};
}

Gradients gru_gradient(const GradContext& c) {
  const Tensor& weight = c.input(Recurred::kWeight);
  const Tensor& first = c.input(Recurred::kFirstHidden);
  const Tensor starts = starts_of(c);
  const Tensor before = EpisodeStarts(starts).states_before(first, c.output(0));
  const Tensor memories = detach(c.output(1));
  const Tensor gates = detach(c.output(2));
  note_history(kKeptByGru, {c.input(Recurred::kProjected), weight, before, c.input(Recurred::kBias)}, {},
               {memories, gates});
  const Layout& projected = c.input_layout(Recurred::kProjected);
  const std::vector<Tensor> grads =
      apply_many(ops::gru_grad, with_starts({c.grad(0), weight, first, memories, gates, c.output(0)}, starts),
                 {}, {projected, c.input_layout(Recurred::kFirstHidden), projected});
  return {grads[2], recurrent_weight_gradient(c, grads[0], before), grads[1],
          c.needs(Recurred::kBias) ? sum(grads[0], {0, 1}).to(projected.dtype) : Tensor()};
}

/// In all four ops, the first input has a row for each step of each sequence, and the second is the weight.
double recurrence_flops(const OpCall& call) {
  return 2.0 * call.inputs[0].shape[0] * call.inputs[0].shape[1] * call.inputs[1].numel();
}

/// Applies `op` to the inputs in their common type.
std::vector<Tensor> apply_recurrence(const OpDef& op, std::vector<Tensor> inputs, const Tensor& starts) {
  const DType dtype = std::ranges::max(inputs, {}, &Tensor::dtype).dtype();
  if (starts.defined()) inputs.push_back(detach(starts));
  for (Tensor& input : inputs) input = input.to(dtype);
  const Layout gates{dtype, inputs[Recurred::kProjected].shape(), {}};
  Layout states = gates;
  states.shape[-1] = inputs[Recurred::kWeight].size(1);
  return apply_many(op, inputs, {}, {states, states, gates});
}

}  // namespace

const OpDef ops::lstm{"lstm", 0, lstm_gradient, lstm_by_steps, recurrence_flops};
const OpDef ops::lstm_grad{"lstm_grad", 0, nullptr, lstm_grad_by_steps, recurrence_flops};
const OpDef ops::gru{"gru", 0, gru_gradient, gru_by_steps, recurrence_flops};
const OpDef ops::gru_grad{"gru_grad", 0, nullptr, gru_grad_by_steps, recurrence_flops};

std::pair<Tensor, Tensor> lstm_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden,
                                      const Tensor& cell, const Tensor& starts) {
  const std::vector<Tensor> states = apply_recurrence(ops::lstm, {projected, weight, hidden, cell}, starts);
  return {states[0], states[1]};
}

Tensor gru_states(const Tensor& projected, const Tensor& weight, const Tensor& hidden, const Tensor& bias,
                  const Tensor& starts) {
  return apply_recurrence(ops::gru, {projected, weight, hidden, bias}, starts).front();
}

}  // namespace tachy::detail
