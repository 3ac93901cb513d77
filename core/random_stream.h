#pragma once

#include <cstdint>

namespace tachy {

/// Random numbers one at a time, for host code such as environments. The same seed gives the same numbers
/// with every compiler and standard library. For tensors, use Rng.
class RandomStream {
 public:
  explicit RandomStream(uint64_t seed = 0) : key_(seed) {}

  /// 64 random bits.
  uint64_t bits();
  /// Uniform on [low, high).
  double uniform(double low = 0, double high = 1);
  /// Normal with mean 0 and standard deviation 1.
  double normal();
  /// Uniform on 0 .. count - 1.
  int64_t integer(int64_t count);

 private:
  uint64_t key_;
  uint64_t position_ = 0;
  /// The unused 64 bits of the latest Philox block.
  uint64_t spare_ = 0;
};

/// The seed of child `index` of `seed`. Children are unrelated to each other and to their parent: child 1 of
/// seed 0 is neither seed 1 nor its child 0.
uint64_t split_seed(uint64_t seed, uint64_t index);

}  // namespace tachy
