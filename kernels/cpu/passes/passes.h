#pragma once

#include <tachy/core/compiler/passes.h>

// The passes that only the CPU has.
namespace tachy::cpu {

/// Fuses a batch norm and ReLU into the convolutions that read them, so that their result is never stored.
void inline_norms(detail::Graph& graph);

/// Splits the packing of weights that the program does not write from the convolutions that read them.
void pack_convolutions(detail::Graph& graph);

/// Packs a right factor by an op of its own, if several products read it or the program can keep it.
void pack_factors(detail::Graph& graph);

/// Fuses any elementwise function of a channels-last batch or group norm into it, and that function's
/// gradient into the norm's gradient. Only the norm's input is then kept for the backward pass.
void fuse_activations(detail::Graph& graph);

/// Makes one op of neighbouring formulas, reductions, norms and softmaxes on large values, which takes a
/// block of rows at a time through all of them.
void fuse_rows(detail::Graph& graph);

/// Makes one kernel, with several outputs, of each run of consecutive elementwise ops that share operands.
void join_elementwise(detail::Graph& graph);

/// Has a batch norm's gradient write its result over the incoming gradient, if nothing reads that later.
void overwrite_gradients(detail::Graph& graph);

/// Assigns the instructions to two lanes, each a thread, so that independent branches such as twin critics
/// run at the same time, and reorders them to match. It leaves the graph alone if that would not pay.
void deal_to_lanes(detail::Graph& graph);

}  // namespace tachy::cpu
