#pragma once

#include <tachy/core/random_stream.h>

namespace tachy::rl::detail {

/// The independent random streams that a run's seed is split into. Stored runs depend on these values.
enum class Stream : uint8_t {
  networks = 0,
  training_episodes = 1,
  evaluation_episodes = 2,
  warm_up = 3,
  predictions = 4,
  more_environments = 5,
  minibatches = 6
};

inline uint64_t seed_for(Stream stream, uint64_t seed) {
  return split_seed(seed, static_cast<uint64_t>(stream));
}

/// The seed of environment `index` of a batch. Environment 0 gets the same seed as a single environment.
inline uint64_t seed_of_environment(uint64_t episodes_seed, int64_t index) {
  return index == 0 ? episodes_seed : split_seed(seed_for(Stream::more_environments, ~episodes_seed), index);
}

}  // namespace tachy::rl::detail
