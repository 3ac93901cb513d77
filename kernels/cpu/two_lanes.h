#pragma once

#include <tachy/core/detail/backend.h>

namespace tachy::cpu {

/// Runs steps that were dealt to lanes on two threads, or one after another while that proves faster. Both
/// give the same bits.
std::unique_ptr<detail::Executable> link_lanes(std::vector<detail::Step> steps);

}  // namespace tachy::cpu
