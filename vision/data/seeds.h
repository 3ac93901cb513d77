#pragma once

#include <tachy/core/random_stream.h>

namespace tachy::vision::detail {

/// The random streams that a run's seed is split into. Stored runs depend on these numbers.
enum class Stream : uint8_t { weights = 0, order = 1, crops = 2, flips = 3 };

inline uint64_t seed_for(Stream stream, uint64_t seed) {
  return split_seed(seed, static_cast<uint64_t>(stream));
}

}  // namespace tachy::vision::detail
