#pragma once

#include <tachy/core/export/onnx/graph.h>
#include <tachy/core/export/onnx/trace.h>

namespace tachy::detail {

/// A function, traced for ONNX. Its batch axis is free if the function allows that.
class OnnxFunction {
 public:
  OnnxFunction(const TensorFunction& function, const std::vector<Tensor>& examples);

  /// The sizes to declare, in which a free axis is named "batch".
  std::vector<OnnxGraph::Size> input_sizes(size_t i) const;
  std::vector<OnnxGraph::Size> output_sizes(size_t i) const;

  /// Adds the function's ops to `graph`, and returns its outputs.
  std::vector<OnnxValue> apply(OnnxGraph& graph, const std::vector<OnnxValue>& inputs) const;

  /// A model of the function alone.
  OnnxGraph model(const ExportOptions& options) const;

 private:
  Trace trace_;
};

}  // namespace tachy::detail
