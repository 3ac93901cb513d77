#pragma once

#include <string>
#include <vector>

#include <tachy/core/compile.h>

// Inspecting, saving and restoring the algorithms that were selected for convolutions.
namespace tachy {

/// The algorithms that ConvAlgorithm::tune, or a GPU, has selected on this thread, by pass and shape, as
/// text. They are chosen by timing and affect rounding: to repeat a result, pass this to set_conv_picks().
std::string conv_picks();
/// Replaces all of this thread's selected algorithms. Programs already compiled keep their kernels.
void set_conv_picks(const std::string& picks);

/// A table of a program's convolutions, layer by layer, with each pass's algorithm, time and GFLOP/s; then
/// the time of the other ops by kind.
std::string conv_trace(const std::vector<OpProfile>& profile);

}  // namespace tachy
