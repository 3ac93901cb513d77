// Philox on many blocks at once, and float32 samples from its bits.

#include <cstring>

#include <tachy/core/detail/philox.h>
#include <tachy/kernels/cpu/simd/random.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/random.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

constexpr ScalableTag<uint64_t> kWords;
constexpr RebindToUnsigned<Floats> kHalves;

// Each of a block's four 32-bit words sits in the low half of a 64-bit lane. The high halves are ignored.
void philox(uint64_t key, uint64_t draw, int64_t first_block, int64_t blocks, uint64_t* words) {
  const auto multiplier0 = Set(kHalves, detail::kPhiloxMultiplier0);
  const auto multiplier1 = Set(kHalves, detail::kPhiloxMultiplier1);
  const auto low_half = Set(kWords, 0xFFFFFFFF);
  for (int64_t i = 0; i < blocks; i += static_cast<int64_t>(Lanes(kWords))) {
    auto x0 = Add(Iota(kWords, 0), Set(kWords, first_block + i));
    auto x1 = ShiftRight<32>(x0);
    auto x2 = Set(kWords, draw);
    auto x3 = ShiftRight<32>(x2);
    uint64_t key0 = key;
    uint64_t key1 = key >> 32;
    for (int round = 0; round < detail::kPhiloxRounds; ++round) {
      const auto first = MulEven(BitCast(kHalves, x0), multiplier0);
      const auto second = MulEven(BitCast(kHalves, x2), multiplier1);
      x0 = Xor(ShiftRight<32>(second), Xor(x1, Set(kWords, key0)));
      x2 = Xor(ShiftRight<32>(first), Xor(x3, Set(kWords, key1)));
      x1 = second;
      x3 = first;
      key0 += detail::kPhiloxKeyStep0;
      key1 += detail::kPhiloxKeyStep1;
    }
    StoreInterleaved2(OrAnd(ShiftLeft<32>(x1), x0, low_half), OrAnd(ShiftLeft<32>(x3), x2, low_half), kWords,
                      words + 2 * i);
  }
}

/// `count` lanes uniform on [0, 1), from the top 24 bits of each 32-bit word from `first` on.
HWY_INLINE V unit(const uint64_t* words, int64_t first, int64_t count) {
  uint32_t halves[kLanes];
  std::memcpy(halves, reinterpret_cast<const char*>(words) + first * sizeof(uint32_t), sizeof halves);
  const V value =
      Mul(ConvertTo(kFloats, BitCast(kInts, ShiftRight<8>(LoadU(kHalves, halves)))), splat(0x1p-24F));
  return IfThenElseZero(FirstN(kFloats, count), value);
}

void uniform(const uint64_t* words, float* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t part = std::min(kLanes, count - i);
    store(unit(words, i, part), out + i, part);
  }
}

// Box-Muller: an even word gives the radius and the next one the angle.
void normal(const uint64_t* words, float* out, int64_t count) {
  const int64_t whole_pairs = count + count % 2;
  for (int64_t i = 0; i < count; i += 2 * kLanes) {
    const V low = unit(words, i, std::min(kLanes, whole_pairs - i));
    const V high = unit(words, i + kLanes, std::clamp<int64_t>(whole_pairs - i - kLanes, 0, kLanes));
    const V radius = Sqrt(Mul(splat(-2), log(Sub(splat(1), evens(low, high)))));
    // The angle is 2 * (h + pi / 2), where h is within pi / 2 of 0 and the series are short.
    const V h = Mul(Sub(odds(low, high), splat(0.5F)), splat(std::numbers::pi_v<float>));
    const V h2 = Mul(h, h);
    const V sine = Mul(h, polynomial(h2, 1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800));
    const V cosine =
        polynomial(h2, 1, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800, 1.0 / 479001600);
    float pairs[2 * kLanes];
    StoreInterleaved2(Mul(radius, Mul(Sub(sine, cosine), Add(sine, cosine))),
                      Mul(radius, Mul(splat(-2), Mul(sine, cosine))), kFloats, pairs);
    store(load(pairs), out + i, std::min(kLanes, count - i));
    if (count - i > kLanes)
      store(load(pairs + kLanes), out + i + kLanes, std::min(kLanes, count - i - kLanes));
  }
}

}  // namespace

const RandomKernels kRandomKernels{philox, uniform, normal};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(RandomKernels, random_kernels, kRandomKernels)
#endif
