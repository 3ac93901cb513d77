#pragma once

#include <array>
#include <cstdint>

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits as a function of a key and a counter.
// The counter's low half is the block within a draw and its high half is the number of the draw.
namespace tachy::detail {

inline constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85;
inline constexpr int kPhiloxRounds = 10;

constexpr std::array<uint32_t, 4> philox(uint64_t key, uint64_t draw, uint64_t block) {
  const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
  const auto high = [](uint64_t x) { return static_cast<uint32_t>(x >> 32); };
  std::array<uint32_t, 4> x{low(block), high(block), low(draw), high(draw)};
  uint32_t key0 = low(key);
  uint32_t key1 = high(key);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t first = uint64_t{kPhiloxMultiplier0} * x[0];
    const uint64_t second = uint64_t{kPhiloxMultiplier1} * x[2];
    x = {high(second) ^ x[1] ^ key0, low(second), high(first) ^ x[3] ^ key1, low(first)};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return x;
}

/// The attributes of a random op, which makes these elements of a larger draw: ranges of `length` elements,
/// which start at `first` and lie `stride` apart, until its result is full.
struct DrawPart {
  bool operator==(const DrawPart&) const = default;

  int64_t first;
  int64_t length;
  int64_t stride;
};

/// The 64-bit word at `index` of a draw: two to a block.
constexpr uint64_t philox_word(uint64_t key, uint64_t draw, uint64_t index) {
  const auto block = philox(key, draw, index / 2);
  const uint64_t first = 2 * (index % 2);
  return block[first] | uint64_t{block[first + 1]} << 32;
}

/// Uniform on [0, 1).
constexpr double unit_double(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

/// Uniform on 0 .. count - 1, with a bias below count / 2^64.
constexpr uint64_t below(uint64_t bits, uint64_t count) {
  return static_cast<uint64_t>((static_cast<__uint128_t>(bits) * count) >> 64);
}

}  // namespace tachy::detail
