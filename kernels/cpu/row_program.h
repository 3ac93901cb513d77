#pragma once

#include <optional>

#include <tachy/core/compiler/graph.h>
#include <tachy/kernels/cpu/reduction.h>

namespace tachy::cpu {

/// An instruction that can run on some of its rows at a time, with the same bits.
struct RowStep {
  /// Its operands have their rows along axis 0, and all have `rows` of them, except as said below.
  detail::Instruction op;
  int64_t rows;
  /// How many of the last inputs have no rows, as the weight of a norm has none.
  size_t whole_inputs = 0;
  /// Set for a reduction across the rows. Only its first stage runs by rows, and its output has none.
  std::optional<SplitReduction> across = std::nullopt;
};

/// The attributes of ops::by_rows, which takes each block of rows through all the steps while it is in the
/// cache.
struct RowProgram {
  /// Such as "by_rows{max 1; exp(sub(#0, #1)); sum 1; div}".
  std::string label(std::string_view op) const;

  std::vector<RowStep> steps;
  /// The op's inputs and outputs. Any other buffer of the steps is never stored whole.
  std::vector<detail::Value> operands;
  /// This divides the rows of each step, which may take several of its own for one of these.
  int64_t rows;
  int64_t rows_per_block;
};

}  // namespace tachy::cpu

namespace tachy::detail::ops {
extern const OpDef by_rows;
}  // namespace tachy::detail::ops
