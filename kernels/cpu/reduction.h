#pragma once

#include <tachy/kernels/cpu/kernel.h>

// A sum, mean, mean square, maximum or minimum runs in stages. Each reduces the last run of adjacent reduced
// axes, a chunk of terms at a time, and leaves a smaller reduction of the same axes. The stages follow from
// the shape alone, so no bit depends on the strides or on the threads.
namespace tachy::cpu {

struct ReductionStage {
  const detail::OpDef* op;
  /// The run of axes, from `first` up to `end`.
  int first;
  int end;
  /// The terms of each result. The last chunk may have fewer.
  int64_t chunk;
  /// See FoldKernels.
  int64_t ways;
  double divisor;
};

/// A reduction as its first stage and the rest.
struct SplitReduction {
  /// The call must have an op that has_stages(), and an input with elements.
  explicit SplitReduction(const OpCall& call);

  ReductionStage stage;
  /// The dense result of the stage. The last axis of its run counts the chunks, and the others have size 1.
  Layout partial;
  /// The reduction that gives the call's result from `partial`; null if that is the result.
  const detail::OpDef* rest = nullptr;
  detail::ReduceAttrs rest_attrs;
};

bool has_stages(const detail::OpDef& op);

/// The kernel of a stage that reduces all but the last axes, for some rows of its input as a matrix. It
/// writes a dense row for each chunk.
KernelPtr bind_first_stage_of_columns(ReductionStage stage, const Layout& matrix);

}  // namespace tachy::cpu
