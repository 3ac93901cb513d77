#pragma once

#include <filesystem>

#include <tachy/vision/classifier.h>

// Classifiers for use without tachy; docs/onnx.md describes the file.
namespace tachy::vision {

/// Writes it as in eval mode, with its scaling, its input's statistics and its class names, and replaces
/// `path` in one step. A network of your own is refused.
void export_onnx(const Classifier& classifier, const std::filesystem::path& path);

/// The same for a model file, or that of a run's folder, with its metadata.
void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path);

}  // namespace tachy::vision
