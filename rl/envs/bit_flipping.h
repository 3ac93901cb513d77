#pragma once

#include <memory>

#include <tachy/rl/env.h>

namespace tachy::rl {

/// The goal task of Andrychowicz et al. 2017 (arXiv:1707.01495), registered as "BitFlipping-v0". An episode
/// draws `bits` bits and other ones as its goal. An action flips one. The reward is -1, or 0 on reaching the
/// goal, which terminates the episode and sets the info "is_success". The time limit is `bits` steps.
std::unique_ptr<Env> make_bit_flipping(int bits = 15);

}  // namespace tachy::rl
