#pragma once

#include <string>
#include <vector>

#include <tachy/core/compiler/graph.h>
#include <tachy/core/ops/image_schema.h>

// Graph passes that more than one back end uses. A pass removes an instruction by setting it to {}.
namespace tachy::detail {

/// Runs the first four passes below and then those of the graph's back end, except those in `disabled`.
void optimise(Graph& graph, const std::vector<std::string>& disabled);

/// Dead code elimination: removes what reaches neither a result nor memory that outlives the call.
void drop_dead(Graph& graph);
/// Common subexpression elimination: computes once what is computed twice from the same values.
void merge_repeats(Graph& graph);
/// Constant folding: runs the small ops that depend on constants alone at compile time.
void fold_constants(Graph& graph);
/// Runs those ops on constants alone that `pays` accepts.
void fold_constants_if(Graph& graph, bool (*pays)(const Instruction&));
/// Copy propagation: removes copies whose source can be read instead, and has results computed in place.
void forward_copies(Graph& graph);

/// Whether the instruction is `op`, which is ops::norm or ops::norm_grad, with statistics per channel.
inline bool is_batch_norm(const Instruction& instruction, const OpDef& op) {
  return instruction.is(op) && instruction.attrs.as<NormAttrs>().is_per_channel();
}

// A back end opts in to each of the remaining passes, if its kernels support the fused ops.

/// Moves a bias, an addition and an activation or its gradient into the Epilogue of the matmul before them.
void fuse_products(Graph& graph);
/// Fuses an addition and a ReLU into the batch norm before them, forward and backward; and an addition, a
/// batch norm by running statistics and a ReLU into the convolution before them. `can_fuse` says whether the
/// kernel of a batch norm or convolution supports that.
void fuse_image_ops(Graph& graph, bool (*can_fuse)(const Instruction&));
/// Fuses each chain of elementwise ops, and any assignment at its end, into one formula. Fusing bfloat16
/// ops skips the rounding between them, so it changes bits.
void fuse_elementwise(Graph& graph, bool fuses_bfloat16);
/// Merges an optimiser's per-parameter updates into one multi-tensor op.
void merge_updates(Graph& graph);
/// Moves to Graph::packing each op with the trait kPacks whose inputs the program does not write.
void hoist_packing(Graph& graph);

/// Which tensors a back end's kernels want with their channels last.
struct LayoutPreferences {
  /// The layout of a convolution whose options leave it automatic.
  ImageLayout (*of_convolution)(const Instruction&);
  /// Whether a convolution's weight should have the layout of its images.
  bool includes_weights;
  /// Whether batch norm prefers channels last. If not, it takes the layout of its neighbours.
  bool includes_norms;
};
/// Stores the activations between convolutions in the layout that their kernels prefer, which saves a copy in
/// and out of each. Outputs are no longer dense after it, so it comes after the passes above.
void store_channels_last(Graph& graph, const LayoutPreferences& preferences);

}  // namespace tachy::detail
