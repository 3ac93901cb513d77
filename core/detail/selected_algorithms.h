#pragma once

#include <map>

#include <tachy/core/detail/backend.h>
#include <tachy/core/image_ops.h>

namespace tachy::detail {

/// The names of algorithms, by pass and layer.
using SelectedAlgorithms = std::map<std::string, std::string>;
/// Starts the keys of a GPU's back end, which has names of its own.
inline constexpr std::string_view kGpuKeyPrefix = "cuda:";

SelectedAlgorithms& selected_algorithms();

/// This thread's pick for a pass of a convolution. If it has none, those of `candidates` that fit are timed
/// on the device. The batch size is no part of what a pick is kept under.
ConvAlgorithm tuned_algorithm(const OpCall& call, const std::vector<ConvAlgorithm>& candidates,
                              Device device);

}  // namespace tachy::detail
