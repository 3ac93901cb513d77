#pragma once

#include <string>
#include <vector>

#include <tachy/core/compiler/graph.h>

// Rewrites of a graph. On the CPU none changes a bit of any result. A pass removes an instruction by setting
// it to {}.
namespace tachy::detail {

/// Removes what reaches neither a result nor memory that outlives the call.
void drop_dead(Graph& graph);
/// Computes once what is computed twice from the same values.
void merge_repeats(Graph& graph);
/// Runs, now, the small ops that depend on constants alone.
void fold_constants(Graph& graph);
/// Removes copies whose source would do as well, and has results computed in place.
void forward_copies(Graph& graph);
/// Moves a bias, an addition and an activation or its gradient into the matrix product before them.
void fuse_products(Graph& graph);
/// Joins batch norm with the addition and the ReLU after it, forward and backward; and moves an addition, a
/// batch norm by running statistics and a ReLU into the convolution before them.
void fuse_image_ops(Graph& graph);
/// Has convolutions apply the batch norm and ReLU before them as they read, so that the result is never
/// stored.
void inline_norms(Graph& graph);
/// Makes one formula of each chain of elementwise ops, an assignment at its end included.
void fuse_elementwise(Graph& graph);
/// Makes one op of an optimiser's updates of its parameters.
void merge_updates(Graph& graph);
/// Lays out the images between convolutions as their kernels want them, which saves a copy in and out of
/// each. The passes before it take outputs to be dense.
void store_channels_last(Graph& graph);
/// On a GPU, hands a training batch norm with its channels last, its ReLU and their gradient to the library.
void use_library_norms(Graph& graph);
/// On a GPU, makes one op, and so one launch, of elementwise ops that do not depend on each other.
void batch_elementwise(Graph& graph);

/// Runs the passes in order, but for those named.
void optimise(Graph& graph, const std::vector<std::string>& disabled);

}  // namespace tachy::detail
