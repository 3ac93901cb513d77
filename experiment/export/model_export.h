#pragma once

#include <filesystem>

#include <tachy/core/export/onnx/graph.h>
#include <tachy/core/safetensors.h>

// What the ONNX files of policies and of classifiers have in common.
namespace tachy::experiment::detail {

/// An empty graph with the model's metadata, but for tachy's file-format keys. Throws if a weight is not
/// finite.
tachy::detail::OnnxGraph graph_for_model(const TensorFile& model);

/// Replaces `path` atomically, and refuses to overwrite a model file or a run's file. `source` is the model
/// file that the graph was made from, if any.
void save_onnx(const tachy::detail::OnnxGraph& graph, const std::filesystem::path& path,
               const std::filesystem::path& source = {});

}  // namespace tachy::experiment::detail
