#pragma once

#include <tachy/core/ops/attention.h>

namespace tachy::kernels {

/// The call with its mask's broadcast axes cut to size 1, so that converting the mask does not expand it.
inline detail::OpCall with_compact_mask(detail::OpCall call) {
  if (!detail::AttentionSizes(call).has_mask) return call;
  detail::Layout& mask = call.inputs[detail::kScoreMask];
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (mask.strides[axis] == 0) mask.shape[axis] = 1;
  }
  return call;
}

/// The operands of attention or its gradient, as the kernels of any back end take them.
struct AttentionOperands {
  explicit AttentionOperands(const detail::OpCall& call)
      : layouts(call.inputs), heads(call.outputs[0].shape) {
    layouts.insert(layouts.end(), call.outputs.begin(), call.outputs.end());
    const detail::AttentionSizes sizes(call);
    for (int operand = 0; operand < detail::kAttentionOperands; ++operand) {
      Shape& own = strides.emplace_back(std::vector<int64_t>(heads.rank()));
      if (sizes.position(operand) < 0) continue;
      detail::Layout& x = layouts[sizes.position(operand)];
      const bool is_mask = operand == detail::kScoreMask;
      if (is_mask && x.dtype == DType::boolean) {
        mask_is_bool = true;
      } else if (x.dtype != DType::float32 || !(is_mask || x.shape[-1] == 1 || x.strides[-1] == 1)) {
        x = detail::Layout::dense(x.shape, DType::float32);
      }
      for (int axis = -x.rank(); axis < 0; ++axis) own[axis] = x.shape[axis] > 1 ? x.strides[axis] : 0;
    }
    heads[-2] = heads[-1] = 1;
  }

  /// Of the call's inputs and outputs: floats in dense rows, and a mask of floats or bools with any strides.
  std::vector<detail::Layout> layouts;
  /// The shape of the result, with one element for each head.
  Shape heads;
  /// For each AttentionOperand, its strides once it is broadcast; zeros if the call lacks it.
  std::vector<Shape> strides;
  bool mask_is_bool = false;
};

}  // namespace tachy::kernels
