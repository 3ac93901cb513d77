#pragma once

#include <tachy/core/random_stream.h>

namespace tachy::rl::detail {

/// What a run's seed is split into. Stored runs depend on the numbers.
enum class Stream : uint8_t {
  networks = 0,
  training_episodes = 1,
  evaluation_episodes = 2,
  warm_up = 3,
  predictions = 4
};

inline uint64_t seed_for(Stream stream, uint64_t seed) {
  return split_seed(seed, static_cast<uint64_t>(stream));
}

}  // namespace tachy::rl::detail
