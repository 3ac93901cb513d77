#pragma once

#include <string>
#include <vector>

#include <tachy/core/compile.h>

// How to see, and to keep, the choices of algorithm for convolutions.
namespace tachy {

/// What ConvAlgorithm::tune, or a GPU, has picked on this thread, by pass and shape, as text. Timing can pick
/// otherwise next time, and the bits of a result follow the picks: to repeat one, store this and set it
/// again.
std::string conv_picks();
/// Replaces all of this thread's picks. Programs already compiled keep their kernels.
void set_conv_picks(const std::string& picks);

/// A table of a program's convolutions, layer by layer, with each pass's algorithm, time and GFLOP/s; then
/// the time of the other ops by kind.
std::string conv_trace(const std::vector<OpProfile>& profile);

}  // namespace tachy
