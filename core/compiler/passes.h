#pragma once

#include <string>
#include <vector>

#include <tachy/core/compiler/graph.h>
#include <tachy/core/ops/image_schema.h>

// Rewrites of a graph that serve more than one device. A pass removes an instruction by setting it to {}.
namespace tachy::detail {

/// Runs the first four passes below and then those of the graph's back end, except the ones named.
void optimise(Graph& graph, const std::vector<std::string>& disabled);

/// Dead code elimination: removes what reaches neither a result nor memory that outlives the call.
void drop_dead(Graph& graph);
/// Common subexpression elimination: computes once what is computed twice from the same values.
void merge_repeats(Graph& graph);
/// Constant folding: runs the small ops that depend on constants alone at compile time.
void fold_constants(Graph& graph);
/// Copy propagation: removes copies whose source would do as well, and has results computed in place.
void forward_copies(Graph& graph);

/// Whether the instruction is `op`, which is ops::norm or ops::norm_grad, with statistics per channel.
inline bool is_batch_norm(const Instruction& instruction, const OpDef& op) {
  return instruction.is(op) && instruction.attrs.as<NormAttrs>().is_per_channel();
}

// A back end lists any of the rest among its passes, if its kernels can run what they make.

/// Moves a bias, an addition and an activation or its gradient into the Epilogue of the matmul before them.
void fuse_products(Graph& graph);
/// Fuses an addition and a ReLU into the batch norm before them, forward and backward; and an addition, a
/// batch norm by running statistics and a ReLU into the convolution before them. `can_fuse` says whether the
/// kernel of such a batch norm or convolution can take them.
void fuse_image_ops(Graph& graph, bool (*can_fuse)(const Instruction&));
/// Makes one formula of each chain of elementwise ops, an assignment at its end included. Fusing bfloat16
/// ops skips the rounding between them, so it changes bits.
void fuse_elementwise(Graph& graph, bool fuses_bfloat16);
/// Makes one op of an optimiser's updates of its parameters.
void merge_updates(Graph& graph);

/// Which tensors a back end's kernels want with their channels last.
struct LayoutPreferences {
  /// The layout of a convolution whose options leave it automatic.
  ImageLayout (*of_convolution)(const Instruction&);
  /// Whether a convolution's weight should have the layout of its images.
  bool includes_weights;
  /// Whether batch norm wants its channels last, or else follows its neighbours.
  bool includes_norms;
};
/// Stores the images between convolutions as their kernels want them, which saves a copy in and out of each.
/// Outputs are no longer dense after it, so it comes after the passes above.
void store_channels_last(Graph& graph, const LayoutPreferences& preferences);

}  // namespace tachy::detail
