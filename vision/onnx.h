#pragma once

#include <filesystem>

#include <tachy/vision/classifier.h>

// Exports classifiers to ONNX; docs/export.md describes the file.
namespace tachy::vision {

/// Exports the classifier in eval mode, with its resizing, normalisation and class names. `path` is replaced
/// atomically.
void export_onnx(const Classifier& classifier, const std::filesystem::path& path);

/// Exports a model file, or that of a run's folder, and copies its metadata.
void export_onnx(const std::filesystem::path& model, const std::filesystem::path& path);

}  // namespace tachy::vision
