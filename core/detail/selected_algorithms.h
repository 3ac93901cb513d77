#pragma once

#include <map>

#include <tachy/core/detail/backend.h>
#include <tachy/core/image_ops.h>

namespace tachy::detail {

/// The name of the convolution algorithm that was selected for each pass and layer shape.
using SelectedAlgorithms = std::map<std::string, std::string>;
/// The prefix of the GPU back end's keys. Its algorithms have names that ConvAlgorithm lacks.
inline constexpr std::string_view kGpuKeyPrefix = "cuda:";

/// The calling thread's selections.
SelectedAlgorithms& selected_algorithms();

}  // namespace tachy::detail
