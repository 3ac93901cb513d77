#pragma once

#include <tachy/core/export/onnx/graph.h>
#include <tachy/core/ops/formula.h>

// Elementwise functions and conversions as ONNX nodes, with the results of kernels/common/scalar_functions.h.
namespace tachy::detail {

/// The type in which arithmetic on `dtype` is exported: int64, float32 or float64. Runtimes have few kernels
/// for the others.
constexpr DType onnx_arithmetic_type(DType dtype) {
  return is_floating(dtype) ? std::max(dtype, DType::float32) : DType::int64;
}

/// Converts as Tensor::to() does: floats saturate at the ends of an integer type, and NaN gives 0.
OnnxValue onnx_convert(OnnxGraph& g, OnnxValue x, DType from, DType to);

/// `fn` of operands of the arithmetic type `dtype`, which broadcast. Conditions and comparisons are bool.
OnnxValue onnx_function(OnnxGraph& g, Fn fn, const std::vector<OnnxValue>& operands, DType dtype);

/// An int64 `base` to the power `exponent`, exactly.
OnnxValue onnx_integer_power(OnnxGraph& g, OnnxValue base, uint64_t exponent);

/// int64 zeros in the shape of `condition`. Where that is true, the runtime reports an index out of bounds
/// instead, since ONNX has no assertion.
OnnxValue onnx_zeros_unless(OnnxGraph& g, OnnxValue condition);

/// Throws if `dtype` is float64, for an op that ONNX Runtime has only for float32.
void refuse_onnx_float64(std::string_view op, DType dtype);

}  // namespace tachy::detail
