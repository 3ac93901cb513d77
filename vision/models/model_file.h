#pragma once

#include <tachy/vision/classifier.h>

// A classifier's model file: its metadata, and the check that its tensors fit a network.
namespace tachy::vision::detail {

experiment::Metadata metadata_of(Preprocessing preprocessing);
experiment::Metadata metadata_of(Architecture architecture);
/// The metadata of an exported classifier, with the other entries of `stored`.
experiment::Metadata exported_metadata(const Classifier& classifier, experiment::Metadata stored);

/// The metadata key of Classifier::image_shape(), as in "3,32,32".
inline constexpr const char* kImageShapeKey = "image_shape";
/// No axes if the metadata has no such key.
Shape image_shape_in(const experiment::Metadata& metadata);
/// Options that the metadata lacks keep their defaults.
Preprocessing preprocessing_in(const experiment::Metadata& metadata);

/// The architecture in a file's metadata. For a file without one, such as PyTorch's, it is inferred from the
/// tensors; if they are those of no built-in model, the error lists their names.
Architecture architecture_of(const TensorFile& file);
Architecture architecture_in(const std::filesystem::path& path);

/// check_assignable() for `targets`, the tensors of `architecture`, with an error that names both networks.
void check_weights(const TensorFile& file, const NamedTensors& targets, const Architecture& architecture);

/// Reads a model file, or that of a run's folder, and runs `use` on it. Errors gain the file's path.
void with_weights(const std::filesystem::path& path, const std::function<void(TensorFile&)>& use);

}  // namespace tachy::vision::detail
