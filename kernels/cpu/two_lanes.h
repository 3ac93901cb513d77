#pragma once

#include <tachy/core/detail/backend.h>

namespace tachy::cpu {

/// Runs a program whose steps are scheduled in two lanes: on two threads, or serially while that proves
/// faster. Both give the same bits.
std::unique_ptr<detail::Executable> link_lanes(std::vector<detail::Step> steps);

}  // namespace tachy::cpu
