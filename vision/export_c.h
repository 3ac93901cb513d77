#pragma once

#include <filesystem>
#include <optional>

#include <tachy/vision/classifier.h>

// Classifiers as C99; docs/export.md describes the file.
namespace tachy::vision {

/// Writes the classifier in eval mode, with its normalisation. For net.c or net.h it is
/// `void net_forward(const float* image, float* logits)`. `image_size` is the height and width of that image,
/// by default those of the training images. `path` is replaced atomically.
void export_c(const Classifier& classifier, const std::filesystem::path& path,
              std::optional<Size2> image_size = std::nullopt);

/// The same for a model file, or that of a run's folder, with its metadata.
void export_c(const std::filesystem::path& model, const std::filesystem::path& path,
              std::optional<Size2> image_size = std::nullopt);

}  // namespace tachy::vision
