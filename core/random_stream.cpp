#include <cmath>
#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/philox.h>
#include <tachy/core/random_stream.h>

namespace tachy {
namespace {

// Philox counters that an Rng never reaches, so that RandomStream, split_seed() and Rng can share a seed.
constexpr uint64_t kStreamDraw = ~uint64_t{0};
constexpr uint64_t kSplitDraw = kStreamDraw - 1;

}  // namespace

uint64_t RandomStream::bits() {
  if (position_++ % 2 == 1) return spare_;
  const auto block = detail::philox(key_, kStreamDraw, position_ / 2);
  spare_ = block[2] | uint64_t{block[3]} << 32;
  return block[0] | uint64_t{block[1]} << 32;
}

double RandomStream::uniform(double low, double high) {
  const double share = detail::unit_double(bits());
  const double value = std::isfinite(high - low) ? low + (high - low) * share : std::lerp(low, high, share);
  return value == high ? std::nextafter(high, low) : value;
}

double RandomStream::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

int64_t RandomStream::integer(int64_t count) {
  if (count < 1) detail::refuse("RandomStream::integer: the count must be at least 1, not {}", count);
  return static_cast<int64_t>(detail::below(bits(), count));
}

uint64_t split_seed(uint64_t seed, uint64_t index) { return detail::philox_word(seed, kSplitDraw, index); }

}  // namespace tachy
