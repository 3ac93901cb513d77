#pragma once

#include <tachy/kernels/cpu/images/conv.h>

namespace tachy::detail::ops {

/// Rearranges a convolution's weights as its kernel reads them. Only a CPU pass makes this op.
extern const OpDef pack_conv2d;

}  // namespace tachy::detail::ops

namespace tachy::cpu {

/// The attributes of pack_conv2d.
struct PackedConv {
  /// Convolutions of other images may share the packed weights.
  bool operator==(const PackedConv& other) const {
    return conv.pass == other.conv.pass && algorithm == other.algorithm && order == other.order;
  }

  Conv conv;
  ConvAlgorithm algorithm;
  /// The floats of the packed weights, or 0 if the algorithm gains nothing from them.
  int64_t size;
  std::vector<int64_t> order;
};

/// How the kernel of a float32 call of conv2d or conv2d_input_grad packs its weights.
PackedConv packed_form(const OpCall& call);

}  // namespace tachy::cpu
