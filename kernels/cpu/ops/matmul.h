#pragma once

#include <tachy/core/detail/op.h>

namespace tachy::detail::ops {

/// Copies a float32 matrix of k rows into panels, of shape [panels, k, GemmKernels::panel]. On the CPU, a
/// matmul of two matrices may have that as its right factor.
extern const OpDef pack_panels;

}  // namespace tachy::detail::ops

namespace tachy::cpu {

/// Whether a matmul's right factor is the result of pack_panels.
inline bool has_packed_factor(const detail::OpCall& call) {
  return call.inputs[1].rank() > call.inputs[0].rank();
}

/// Whether a matmul would give the same bits with its right factor packed.
bool can_pack_factor(const detail::OpCall& call);

}  // namespace tachy::cpu
