// The cells of an LSTM and a GRU, a vector of units at a time.

#include <tachy/kernels/cpu/simd/cells.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/cells.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/loops-inl.h>
#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

using kernels::CellGradStep;
using kernels::CellStep;

/// The lanes that keep the state before a step: all, or none where an episode starts.
using Kept = Mask<Floats>;

/// Calls `cell(unit, in_state, in_gates, kept, count...)` for each vector of the block, with its offsets in a
/// row, in a state and in the first of `gates` gates. The count is given only for part of a vector.
template <class Step, class Cell>
HWY_INLINE void for_each_cell(const CellBlock block, const Step& step, int64_t gates, const Cell& cell) {
  const int64_t hidden = step.hidden;
  for (int64_t row = block.row; row < block.row + block.rows; ++row) {
    const Kept kept = Eq(splat(step.starts == nullptr ? 0 : step.starts[row]), zero());
    for_each_vector(block.unit, block.unit + block.units, [&](int64_t j, auto... part) TACHY_INLINED {
      cell(j, row * hidden + j, row * gates * hidden + j, kept, part...);
    });
  }
}

/// g times the slope of the sigmoid where it gave y.
HWY_INLINE V through_sigmoid(V g, V y) { return Mul(g, Mul(y, Sub(splat(1), y))); }

void lstm_cells(const CellStep& step, const CellBlock& block) {
  const CellStep s = step;  // no store can alias a local copy
  for_each_cell(block, s, 4, [&](int64_t, int64_t at, int64_t first, Kept kept, auto... part) TACHY_INLINED {
    V gates[4];
    unrolled<4>([&](auto g) TACHY_INLINED {
      const V sum = Add(IfThenElseZero(kept, load(s.gates + first + g * s.hidden, part...)),
                        load(s.projected + first + g * s.hidden, part...));
      gates[g] = g == 2 ? tanh(sum) : sigmoid(sum);
    });
    const V cell =
        MulAdd(gates[1], IfThenElseZero(kept, load(s.cell_or_bias + at, part...)), Mul(gates[0], gates[2]));
    unrolled<4>([&](auto g) TACHY_INLINED { store(gates[g], s.gates + first + g * s.hidden, part...); });
    store(cell, s.memory + at, part...);
    store(Mul(gates[3], tanh(cell)), s.hidden_after + at, part...);
  });
}

void gru_cells(const CellStep& step, const CellBlock& block) {
  const CellStep s = step;
  for_each_cell(
      block, s, 3, [&](int64_t unit, int64_t at, int64_t first, Kept kept, auto... part) TACHY_INLINED {
        const auto from_input = [&](int g) TACHY_INLINED {
          return load(s.projected + first + g * s.hidden, part...);
        };
        const auto from_state = [&](int g) TACHY_INLINED {
          return Add(IfThenElseZero(kept, load(s.gates + first + g * s.hidden, part...)),
                     load(s.cell_or_bias + unit + g * s.hidden, part...));
        };
        const V reset = sigmoid(Add(from_input(0), from_state(0)));
        const V update = sigmoid(Add(from_input(1), from_state(1)));
        const V memory = from_state(2);
        const V candidate = tanh(MulAdd(reset, memory, from_input(2)));
        const V before = IfThenElseZero(kept, load(s.hidden_before + at, part...));
        store(reset, s.gates + first, part...);
        store(update, s.gates + first + s.hidden, part...);
        store(candidate, s.gates + first + 2 * s.hidden, part...);
        store(memory, s.memory + at, part...);
        // An update gate of 1 keeps the state exactly.
        store(MulAdd(update, before, Mul(Sub(splat(1), update), candidate)), s.hidden_after + at, part...);
      });
}

void lstm_cell_grads(const CellGradStep& step, const CellBlock& block) {
  const CellGradStep s = step;
  for_each_cell(block, s, 4, [&](int64_t, int64_t at, int64_t first, Kept kept, auto... part) TACHY_INLINED {
    const V input = load(s.gates + first, part...);
    const V forget = load(s.gates + first + s.hidden, part...);
    const V candidate = load(s.gates + first + 2 * s.hidden, part...);
    const V output = load(s.gates + first + 3 * s.hidden, part...);
    const V before = IfThenElseZero(kept, load(s.state_before + at, part...));
    const V squashed = tanh(load(s.memory + at, part...));
    const V hidden = Add(load(s.carried_hidden + at, part...), load(s.hidden_grad + at, part...));
    const V cell = Add(Add(load(s.carried_cell + at, part...), load(s.cell_grad + at, part...)),
                       tanh_grad(Mul(hidden, output), squashed));
    store(through_sigmoid(Mul(cell, candidate), input), s.product_grad + first, part...);
    store(through_sigmoid(Mul(cell, before), forget), s.product_grad + first + s.hidden, part...);
    store(tanh_grad(Mul(cell, input), candidate), s.product_grad + first + 2 * s.hidden, part...);
    store(through_sigmoid(Mul(hidden, squashed), output), s.product_grad + first + 3 * s.hidden, part...);
    store(zero(), s.carried_hidden + at, part...);
    store(Mul(cell, forget), s.carried_cell + at, part...);
  });
}

void gru_cell_grads(const CellGradStep& step, const CellBlock& block) {
  const CellGradStep s = step;
  for_each_cell(block, s, 3, [&](int64_t, int64_t at, int64_t first, Kept kept, auto... part) TACHY_INLINED {
    const V reset = load(s.gates + first, part...);
    const V update = load(s.gates + first + s.hidden, part...);
    const V candidate = load(s.gates + first + 2 * s.hidden, part...);
    const V hidden = Add(load(s.carried_hidden + at, part...), load(s.hidden_grad + at, part...));
    const V by_candidate = tanh_grad(Mul(hidden, Sub(splat(1), update)), candidate);
    const V by_reset = through_sigmoid(Mul(by_candidate, load(s.memory + at, part...)), reset);
    const V by_update = through_sigmoid(
        Mul(hidden, Sub(IfThenElseZero(kept, load(s.state_before + at, part...)), candidate)), update);
    const auto store_gates = [&](float* grads, V third) TACHY_INLINED {
      store(by_reset, grads + first, part...);
      store(by_update, grads + first + s.hidden, part...);
      store(third, grads + first + 2 * s.hidden, part...);
    };
    store_gates(s.product_grad, Mul(by_candidate, reset));
    store_gates(s.projected_grad, by_candidate);
    store(Mul(hidden, update), s.carried_hidden + at, part...);
  });
}

}  // namespace

const CellKernels kCellKernels{lstm_cells, gru_cells, lstm_cell_grads, gru_cell_grads};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(CellKernels, cell_kernels, kCellKernels)
#endif
